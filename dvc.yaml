# `hushtune upgrade` generates the stages that call `hushtune stage`, and keeps any others. The private file
# is no dependency, because dvc.lock would publish its hash and size: a stage that reads it is always called,
# and the runner skips what is done. `persist` keeps the last results until new ones replace them.
stages:
  ingest:
    desc: 'Private: snapshot the file into the vault.'
    cmd: hushtune stage ingest
    always_changed: true
    params: [data.name, data.private, data.user_column, data.record_column, data.columns, privacy.unit,
          reward.recipe]
    outs:
      - out/receipts/ingest.json: {persist: true}
  embed:
    desc: "Private (tuned): compute each pair's features, in the vault."
    cmd: hushtune stage embed
    deps: [out/receipts/ingest.json]
    params: [data.holdout, embed, reward.recipe]
    outs:
      - out/receipts/embed.json: {persist: true}
  pca:
    desc: 'Release (tuned): a count of raters, and directions in which tastes differ (with few raters, a reward
      gradient).'
    cmd: hushtune stage pca
    deps: [out/receipts/embed.json]
    params: [data.rater_column, privacy, pca, cluster.count, reward.recipe]
    outs:
      - out/releases/pca.safetensors: {persist: true}
      - out/releases/pca.json: {persist: true}
      - out/receipts/pca.json: {persist: true}
  cluster:
    desc: 'Release (tuned): clusters of raters, and their sizes (with few raters, a reward gradient).'
    cmd: hushtune stage cluster
    deps: [out/receipts/embed.json, out/releases/pca.safetensors, out/releases/pca.json]
    params: [data.rater_column, privacy, cluster, reward.recipe]
    outs:
      - out/releases/cluster.safetensors: {persist: true}
      - out/releases/cluster.json: {persist: true}
      - out/receipts/cluster.json: {persist: true}
  reward:
    desc: 'Release (tuned): a reward for each cluster by noisy gradient descent, and its noisy agreement.'
    cmd: hushtune stage reward
    deps: [out/receipts/embed.json, out/releases/pca.safetensors, out/releases/pca.json,
          out/releases/cluster.safetensors, out/releases/cluster.json]
    params: [privacy, reward, tuned]
    outs:
      - out/releases/reward.safetensors: {persist: true}
      - out/releases/reward.json: {persist: true}
      - out/receipts/reward.json: {persist: true}
  embed_prompts:
    desc: 'Private, if on: embed each prompt, in the vault.'
    cmd: hushtune stage embed_prompts
    deps: [out/receipts/ingest.json]
    params: [embed, topics]
    outs:
      - out/embed_prompts: {persist: true}
  topics:
    desc: 'Release, if on: what the prompts are about, as their mean embedding.'
    cmd: hushtune stage topics
    deps: [out/embed_prompts, out/releases/pca.safetensors, out/releases/pca.json]
    params: [privacy, topics]
    outs:
      - out/topics: {persist: true}
  finetune:
    desc: 'Release, if on: DPO on the private pairs, by DP-SGD.'
    cmd: hushtune stage finetune
    deps: [out/receipts/ingest.json]
    params: [privacy.delta, privacy.unit, align.model, finetune]
    outs:
      - out/finetune: {persist: true}
  prompts:
    desc: 'Public, if on: prompts for the domain, written or picked.'
    cmd: hushtune stage prompts
    deps: [out/topics, '${data.prompts}']
    params: [seed, data.prompts, data.about, data.prompt_column, embed.model, embed.encoder, topics, prompts,
          candidates.backend, candidates.model, candidates.url]
    outs:
      - out/prompts: {persist: true}
  candidates:
    desc: 'Public: several replies to each public prompt.'
    cmd: hushtune stage candidates
    deps: [out/prompts, '${data.prompts}']
    params: [seed, data.prompts, data.prompt_column, candidates]
    outs:
      - out/candidates.parquet: {persist: true}
      - out/receipts/candidates.json: {persist: true}
  pairs:
    desc: "Public: each prompt's best candidate against its worst, by the released reward."
    cmd: hushtune stage pairs
    deps: [out/releases/pca.safetensors, out/releases/pca.json, out/releases/reward.safetensors,
          out/releases/reward.json, out/candidates.parquet]
    params: [seed, embed.model, embed.encoder, pairs]
    outs:
      - out/pairs.parquet: {persist: true}
      - out/pairs.jsonl: {persist: true}
      - out/receipts/pairs.json: {persist: true}
  align:
    desc: 'Public: rounds of DPO, after SFT if another model wrote the candidates.'
    cmd: hushtune stage align
    deps: [out/releases/pca.safetensors, out/releases/pca.json, out/releases/reward.safetensors,
          out/releases/reward.json, out/candidates.parquet, out/pairs.parquet, out/pairs.jsonl, hushtune.lock]
    params: [seed, data.must_hold, embed.model, embed.encoder, candidates.backend, candidates.model,
          candidates.per_prompt, candidates.temperature, candidates.max_tokens, pairs.cluster, align]
    outs:
      - out/model: {persist: true}
      - out/plots/sft.json: {persist: true}
      - out/plots/dpo.json: {persist: true}
      - out/receipts/align.json: {persist: true}
  control:
    desc: 'Public, if on: the same tuning with random labels.'
    cmd: hushtune stage control
    deps: [out/candidates.parquet, hushtune.lock]
    params: [seed, data.must_hold, candidates.backend, candidates.model, candidates.per_prompt,
          candidates.temperature, candidates.max_tokens, align, control]
    outs:
      - out/control: {persist: true}
  judge:
    desc: "Public: each model's replies to held-out prompts, and any judge's verdicts."
    cmd: hushtune stage judge
    deps: [out/prompts, out/model, out/plots/sft.json, out/plots/dpo.json, out/control, out/finetune, '${data.prompts}']
    params: [data.prompts, data.prompt_column, align.model, judge.backend, judge.model, judge.url,
          judge.max_prompts, judge.max_tokens]
    outs:
      - out/verdicts.parquet: {persist: true}
      - out/receipts/judge.json: {persist: true}
  report:
    desc: 'Public: metrics, the privacy statement and the report.'
    cmd: hushtune stage report
    deps: [out/releases/pca.safetensors, out/releases/pca.json, out/releases/cluster.safetensors,
          out/releases/cluster.json, out/releases/reward.safetensors, out/releases/reward.json, out/topics,
          out/finetune, out/candidates.parquet, out/pairs.parquet, out/pairs.jsonl, out/model,
          out/plots/sft.json, out/plots/dpo.json, out/control, out/verdicts.parquet, hushtune.lock]
    params: [seed, data.public_test, data.columns, data.review, data.must_hold, embed.model, embed.encoder,
          pairs.cluster, align.model, align.max_tokens, judge.backend, judge.model, judge.max_test_pairs]
    outs:
      - out/metrics.json: {persist: true}
      - out/summary.json: {persist: true}
      - out/privacy.json: {persist: true}
      - out/report.html: {persist: true}
      - out/receipts/report.json: {persist: true}
metrics: [out/summary.json]
plots:
  - out/plots/sft.json: {x: step, y: loss, title: SFT loss}
  - out/plots/dpo.json: {x: step, y: loss, title: DPO loss}
