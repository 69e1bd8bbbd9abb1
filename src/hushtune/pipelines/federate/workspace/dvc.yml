# Each stage calls the runner that `hushtune run` and the Prefect flow use. The sites' files are no
# dependencies, because dvc.lock would publish their hashes and sizes: every stage runs, and the runner
# skips what is done. Without privacy.epsilon these folders hold only receipts, and the models go to
# restricted/, which DVC never sees.
stages:
  ingest:
    cmd: hushtune stage ingest
    always_changed: true
    params: [data, privacy, federation]
    outs:
      - out/receipts/ingest.json: {persist: true}

  assign:
    cmd: hushtune stage assign
    always_changed: true
    deps:
      - out/receipts/ingest.json
    params: [privacy, federation, model, method, train, assign, seed]
    outs:
      - out/assign: {persist: true}

  contrast:
    cmd: hushtune stage contrast
    always_changed: true
    deps:
      - out/receipts/ingest.json
      - out/assign
    params: [data, privacy, federation, model, method, train, contrast, seed]
    outs:
      - out/contrast: {persist: true}

  report:
    cmd: hushtune stage report
    always_changed: true
    deps:
      - out/assign
      - out/contrast
    params: [data, privacy, federation, model, method, seed]
    outs:
      - out/report: {persist: true}
