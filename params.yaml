# A change under privacy, embed, pca, cluster, reward, tuned, topics or finetune can ask for a new charge. So can
# one to data.name, data.private, data.encoding, data.columns, data.user_column, data.record_column,
# data.rater_column or data.holdout. `hushtune plan` shows a charge first. Everything from seed down is free to
# change, but for align.model while finetune is on.
#
# Each value is its key's default, so its line may be deleted. The exceptions are the required keys (data.name,
# data.private, data.prompts and privacy.epsilon), and four whose comments say what they are if left out.
pipeline: preferences

data:
  name: sample-preferences                # the data set whose budget pays
  private: data/sample_preferences.jsonl  # keep real data in private/, or outside the workspace
  encoding: null                          # of private text files that are not UTF-8, such as cp1252
  columns: null                           # only if hushtune check asks: {prompt: ask, chosen: kept, rejected: cut}
  prompts: data/sample_prompts.jsonl      # public; 75 or more, since some are held out for the verdict
  about: null                             # public, such as 'customer support for an online bank': writes prompts
  prompt_column: null                     # only if the column of prompts is not recognised
  user_column: user_id                    # whom privacy.unit: user protects
  record_column: null                     # each record's own id, which batches need under privacy.unit: record
  rater_column: user_id                   # who voted; if that is the protected user, tuned finds their tastes
  holdout: null                           # a share of the units, such as 0.1, kept apart for a noisy agreement
  public_test: null                       # public labelled pairs; exact figures on them are published
  review: null                            # people's verdicts, on the sheet from export --format review
  must_hold: null                         # public prompts on which the model must still decline, or still answer

privacy:
  epsilon: 2.0                            # for pca, cluster, reward and topics together
  delta: 1.0e-6
  unit: user                              # user or record, as the budget was opened; record if left out

# A model is a folder, a Hugging Face name, or name@revision.
embed:
  model: auto                             # the best reader for this machine; for the sample, or if left out, MiniLM
  reader_tokens: 2048                     # the reply is kept; the prompt loses its start
  encoder: sentence-transformers/all-MiniLM-L6-v2  # beside a reader; it reads the two settings below
  max_tokens: 256
  prompt: auto                            # the model's own, or a text such as 'query: '; null, as if left out, is none

pca:
  dimensions: 20                          # for tuned, at most
  share: 0.125                            # paper only: of privacy.epsilon

cluster:
  count: 5                                # for tuned, at most; 1 gives everyone one reward
  iterations: 5
  share: 0.125                            # paper only: of privacy.epsilon; reward takes all that is left

reward:
  recipe: tuned                           # or paper, which alone reads the four settings below
  steps: 1000
  epochs: 4                               # each step samples a unit with probability epochs / steps
  learning_rate: 0.1
  l2_clip_norm: 1.0

tuned:
  steps: 60                               # each over all the units

topics:
  share: 0.1                              # of the budget, to learn the prompts' topics; null, as if left out, is off

# A baseline: DPO straight on the private pairs, by DP-SGD. While it is on, a new align.model is charged too.
finetune:
  epsilon: null                           # null is off; it is charged on top of privacy.epsilon
  steps: 50
  epochs: 1
  learning_rate: 5.0e-4
  l2_clip_norm: 0.1
  lora_rank: 4
  max_tokens: 256

seed: 0                                   # public stages only; no setting fixes a release's noise

prompts:
  count: 250                              # with topics or data.about: how many to take, the nearest first

candidates:
  backend: local                          # local, openai, or compatible (needs url)
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  url: null
  max_prompts: 400                        # null takes them all
  per_prompt: 5
  temperature: 0.9
  max_tokens: 64

pairs:
  min_confidence: 0.55                    # tuned: keep a pair if a person would agree with at least this chance
  min_margin: null                        # or filter by best minus worst score; paper always does, at 0.5 if null
  cluster: null                           # whose taste: a cluster's number, or all; null is the largest (paper: all)

align:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  lora_rank: 8
  batch_size: 4
  max_tokens: 512                         # prompt and reply together
  rounds: 3                               # at most; after the first, the model writes its own candidates
  max_drift: 0.5                          # from the base, in nats a token; null is plain DPO, with no guards
  sft_epochs: null                        # null is 1 if another model wrote the candidates, and otherwise 0
  sft_learning_rate: 2.0e-4
  dpo_epochs: 1                           # in each round
  dpo_learning_rate: 1.0e-4               # each round's step is then scaled to a set drift
  beta: 0.1
  anchor_epochs: 2                        # after each round, on the base's refusals and right answers; 0 is off
  anchor_learning_rate: 5.0e-4

control:
  enabled: false                          # a baseline: align again on the same candidates, with random labels

# The reward always compares the models. A language model can give a second opinion.
judge:
  backend: local                          # local, openai, or compatible (needs url and model)
  model: null                             # null is no judge if local, and gpt-6.2-sol if openai
  url: null
  max_prompts: 100
  max_test_pairs: 200                     # of data.public_test, to test the local judge and each tuned model
  max_tokens: 64                          # of each reply that is judged

# Where the work is done. A change here reruns nothing.
compute:
  devices: 1                              # processes that tune together, under accelerate launch
  requests: 8                             # to a served generator or judge, at once
  ray: null                               # auto, HOST:PORT or ray://HOST:PORT: generate on that Ray cluster
  ray_private: false                      # true sends the private text there too, to be embedded
