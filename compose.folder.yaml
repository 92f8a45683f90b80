# Adds to compose.yaml: the workers read repositories from a folder of this host.
x-folder: &folder
  environment:
    SCRIBE_STORAGE_ENDPOINT: file:///srv/git
  volumes:
    - type: bind
      source: ${WEB_SCRIBE_STORAGE_DIR:?set it to the folder that holds NAMESPACE/NAME.git}
      target: /srv/git
      read_only: true
      bind: {create_host_path: false}

services:
  worker: *folder
  assets-index: *folder
  assets-derive: *folder
