from scribe_worker.cli import main

main()
