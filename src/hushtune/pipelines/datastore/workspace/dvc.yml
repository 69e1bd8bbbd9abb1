# Each stage calls the runner that `hushtune run` and the Prefect flow use. DVC's cache would keep a removed
# document for ever, so it gets only receipts, which follow from the settings. The store is in the vault and
# the report in restricted/. Every stage is called each time, and the vault knows whether it has work to do.
stages:
  ingest:
    desc: unprotected
    cmd: hushtune stage ingest
    always_changed: true
    params:
      - data.name
      - data.private
      - data.encoding
      - data.text_column
      - data.id_column
      - data.source_column
      - data.licence_column
    outs:
      - out/receipts/ingest.json

  train:
    desc: unprotected
    cmd: hushtune stage train
    always_changed: true
    deps:
      - out/receipts/ingest.json
    params:
      - seed
      - lm
      - licences
      - train
    outs:
      - out/receipts/train.json

  encode:
    desc: unprotected
    cmd: hushtune stage encode
    always_changed: true
    deps:
      - out/receipts/train.json
    params:
      - lm
    outs:
      - out/receipts/encode.json

  index:
    desc: unprotected
    cmd: hushtune stage index
    always_changed: true
    deps:
      - out/receipts/encode.json
    params:
      - index.exact_up_to
      - index.code_bytes
    outs:
      - out/receipts/index.json

  tune:
    desc: unprotected
    cmd: hushtune stage tune
    always_changed: true
    deps:
      - out/receipts/index.json
    params:
      - data.text_column
      - data.id_column
      - data.source_column
      - data.licence_column
      - data.validation
      - data.public_test
      - lm
      - index
      - knn
    outs:
      - out/receipts/tune.json

  report:
    desc: unprotected
    cmd: hushtune stage report
    always_changed: true
    deps:
      - out/receipts/tune.json
    params:
      - data.name
      - data.text_column
      - data.id_column
      - data.source_column
      - data.licence_column
      - data.validation
      - data.public_test
      - lm
      - index
      - licences.tiers
      - context
    outs:
      - out/receipts/report.json
