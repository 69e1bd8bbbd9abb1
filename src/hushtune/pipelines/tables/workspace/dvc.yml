# Each stage calls the runner that `hushtune run` and the Prefect flow use. The private file is no
# dependency, because dvc.lock would publish its hash and size: ingest always runs, and writes a random id.
# Its receipt also follows the schema's file. `persist` keeps the last results until new ones replace them,
# and pulled releases for a colleague who has no vault. With a public schema, the schema stage leaves only a receipt.
stages:
  ingest:
    desc: private
    cmd: hushtune stage ingest
    always_changed: true
    params:
      - data.name
      - data.private
      - data.schema
      - data.target
      - data.user_column
      - privacy.unit
      - marginals.workload
      - federation.sites
    outs:
      - out/receipts/ingest.json: {persist: true}

  schema:
    desc: release
    cmd: hushtune stage schema
    deps:
      - out/receipts/ingest.json
    params:
      - privacy
      - data.schema
      - estimate
    outs:
      - out/schema: {persist: true}

  marginals:
    desc: release
    cmd: hushtune stage marginals
    deps:
      - out/receipts/ingest.json
      - out/schema
    params:
      - privacy
      - data.schema
      - data.target
      - marginals
      - federation.colluders
      - federation.rounds
      - federation.rate
      - federation.local_steps
      - federation.measured_by
    outs:
      - out/releases/marginals.safetensors: {persist: true}
      - out/releases/marginals.json: {persist: true}
      - out/receipts/marginals.json: {persist: true}

  fit:
    desc: public
    cmd: hushtune stage fit
    deps:
      - out/releases/marginals.safetensors
      - out/releases/marginals.json
    params:
      - fit
    outs:
      - out/model.safetensors: {persist: true}
      - out/schema.yaml: {persist: true}
      - out/receipts/fit.json: {persist: true}

  rows:
    desc: public
    cmd: hushtune stage rows
    deps:
      - out/model.safetensors
      - out/schema.yaml
    params:
      - seed
      - rows
    outs:
      - out/rows.csv: {persist: true}
      - out/rows.parquet: {persist: true}
      - out/receipts/rows.json: {persist: true}

  report:
    desc: public
    cmd: hushtune stage report
    deps:
      - out/schema
      - out/releases/marginals.safetensors
      - out/releases/marginals.json
      - out/rows.csv
      - out/rows.parquet
      - hushtune.lock
    params:
      - seed
      - data.public_test
      - data.target
      - marginals.workload
    outs:
      - out/metrics.json: {persist: true}
      - out/privacy.json: {persist: true}
      - out/report.html: {persist: true}
      - out/receipts/report.json: {persist: true}

metrics:
  - out/metrics.json
