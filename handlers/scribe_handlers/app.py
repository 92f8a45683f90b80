"""The one place where the built-in job types are registered."""

from scribe_handlers.access import checks, remedies
from scribe_handlers.proposals.job import track_repository
from scribe_handlers.proposals.startup import check_interval, ensure_jobs
from scribe_handlers.storage.settings import clean_mirrors
from scribe_worker import App

app = App()

app.check(checks.check_access)
app.remedy("worker_repository_hidden")(remedies.hidden_repository)
app.remedy("worker_credential_refused")(remedies.refused_credential)
app.remedy("worker_credential_unreadable")(remedies.refused_credential)
app.startup(clean_mirrors)

app.handler("proposal.repository")(track_repository)
app.check(check_interval)
app.startup(ensure_jobs)
