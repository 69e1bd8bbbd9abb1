pipeline: toy
data:
  name: clinic
  private: private/votes.jsonl
  fields: [prompt, chosen, rejected]
  user_column: user_id
  record_column: null
  prompts: data/prompts.jsonl
  public_test: null
privacy: {epsilon: 2.0, delta: 1.0e-6, unit: user}
histogram: {bins: 4}
mean: {steps: 2}
longest: {share: null}
seed: 0
scores: {least: 0.0}
