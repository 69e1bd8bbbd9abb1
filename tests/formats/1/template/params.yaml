# A change under data.name, privacy, embed, pca, cluster or reward asks for a new charge:
# `hushtune plan` shows it first. Everything below those is free to change.
pipeline: preferences

data:
  name: sample-preferences                # the data set whose budget pays
  private: data/sample_preferences.jsonl  # keep real data in private/, or outside the workspace
  prompts: data/sample_prompts.jsonl      # public; a fifth is held out for the judge
  user_column: user_id                    # whom privacy.unit: user protects
  rater_column: user_id                   # who voted; the paper recipe does not read it
  public_test: null                       # public labelled pairs; exact figures on them are published

privacy:
  epsilon: 2.0                            # for pca, cluster and reward together
  delta: 1.0e-6
  unit: user                              # user or record, as the budget was opened

# A model is a folder, a Hugging Face name, or name@revision.
embed:
  model: sentence-transformers/all-MiniLM-L6-v2
  max_tokens: 256                         # the reply is kept; the prompt loses its start

pca:
  dimensions: 20
  share: 0.125                            # of privacy.epsilon

cluster:
  count: 5
  iterations: 5
  share: 0.125                            # of privacy.epsilon; reward takes all that is left

reward:
  recipe: paper
  steps: 1000
  epochs: 4                               # each step samples a unit with probability epochs / steps
  learning_rate: 0.1
  l2_clip_norm: 1.0

seed: 0                                   # public stages only; no setting fixes a release's noise

candidates:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  max_prompts: 400                        # null takes them all
  per_prompt: 5
  temperature: 0.9
  max_tokens: 64

pairs:
  min_margin: 0.5                         # a pair is dropped if best and worst score closer than this

align:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  lora_rank: 8
  batch_size: 4
  max_tokens: 512                         # prompt and reply together
  sft_epochs: 1
  sft_learning_rate: 2.0e-4
  dpo_epochs: 1
  dpo_learning_rate: 1.0e-4
  beta: 0.1

judge:
  backend: local                          # local, openai, or compatible (needs url and model)
  model: null                             # null is SmolLM2-135M-Instruct if local, gpt-4o if openai
  url: null
  max_prompts: 100
  max_tokens: 64                          # of each reply that is judged
