# Each stage calls the runner that `hushtune run` and the Prefect flow use. The private file is no
# dependency, because dvc.lock would publish its hash and size: ingest always runs, and writes a random id.
# `persist` keeps pulled releases in place for a colleague who has no vault. Across sites, each site embeds
# its own texts, and the embed stage leaves only a receipt.
stages:
  ingest:
    desc: private
    cmd: hushtune stage ingest
    always_changed: true
    params:
      - data.name
      - data.private
      - data.fields
      - data.labels
      - data.label_column
      - data.user_column
      - privacy.unit
      - federation.sites
    outs:
      - out/receipts/ingest.json: {persist: true}

  embed:
    desc: private
    cmd: hushtune stage embed
    deps:
      - out/receipts/ingest.json
    params:
      - data.fields
      - data.labels
      - embed
    outs:
      - out/embed: {persist: true}

  votes:
    desc: release
    cmd: hushtune stage votes
    deps:
      - out/receipts/ingest.json
      - out/embed
    params:
      - privacy
      - data.about
      - data.fields
      - data.labels
      - embed
      - generators
      - generate
      - votes
      - weights
      - prompts
      - federation.colluders
    outs:
      - out/releases/votes.safetensors: {persist: true}
      - out/releases/votes.json: {persist: true}
      - out/receipts/votes.json: {persist: true}

  texts:
    desc: public
    cmd: hushtune stage texts
    deps:
      - out/releases/votes.safetensors
      - out/releases/votes.json
    params:
      - seed
      - texts
      - data.about
      - data.fields
      - data.labels
      - embed
      - generators
      - generate
      - weights
      - prompts
    outs:
      - out/texts.jsonl: {persist: true}
      - out/texts.parquet: {persist: true}
      - out/receipts/texts.json: {persist: true}

  report:
    desc: public
    cmd: hushtune stage report
    deps:
      - out/releases/votes.safetensors
      - out/releases/votes.json
      - out/texts.jsonl
      - out/texts.parquet
      - hushtune.lock
    params:
      - data.public_test
      - data.fields
      - data.labels
      - data.label_column
      - embed
      - generators
      - weights
    outs:
      - out/metrics.json: {persist: true}
      - out/privacy.json: {persist: true}
      - out/report.html: {persist: true}
      - out/receipts/report.json: {persist: true}

metrics:
  - out/metrics.json
