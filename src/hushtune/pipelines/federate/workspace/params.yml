# Some sizes are small here, so that the sample is quick. Their comments give the defaults, which suit real data.
pipeline: federate

data:
  name: sample-federate                     # names what the vault holds, and the budget if there is one
  private: data/sample_sites                # where the sites' relative paths start; keep real data in private/
  encoding: null                            # of private text files that are not UTF-8, such as cp1252
  probes: data/sample_prompts.jsonl         # public or generated texts; every site gets them
  user_column: user_id                      # whom privacy.unit: user protects

privacy:
  epsilon: null                             # a number turns DP-SGD on; real data needs one, or none: NO FORMAL PRIVACY
  delta: 1.0e-6
  unit: record                              # or user; on real data, record needs budget open --unit record
  sampling_rate: 0.1                        # of a site's units in each step, with recipe full; default 0.02
  clip: 1.0                                 # on the length of a unit's gradient, with recipe full
  by_passage: null                          # whether the questions on one passage are one record; null is true

# Ray actors if compute.ray is set, and else in this process. A site may also have test, columns, node and budget.
federation:
  sites:
    clinic-topics:
      file: clinic-topics.jsonl
      task: classify
      labels: [appointments, billing, prescriptions]
      public_test: data/sample_sites/clinic-topics-test.jsonl
    clinic-answers:
      file: clinic-answers.jsonl
      task: answer
      public_test: data/sample_sites/clinic-answers-test.jsonl
    clinic-summaries:
      file: clinic-summaries.jsonl
      task: summarise
      public_test: data/sample_sites/clinic-summaries-test.jsonl
    ferry-topics:
      file: ferry-topics.jsonl
      task: classify
      labels: [cargo, repairs, weather]
      public_test: data/sample_sites/ferry-topics-test.jsonl
    ferry-answers:
      file: ferry-answers.jsonl
      task: answer
      public_test: data/sample_sites/ferry-answers-test.jsonl
    ferry-summaries:
      file: ferry-summaries.jsonl
      task: summarise
      public_test: data/sample_sites/ferry-summaries-test.jsonl
  timeout: 3600                             # seconds until a site is left out of a round

# heads trains a linear head on a frozen encoder, and full the whole model. auto is heads under a budget.
recipe: auto

heads:
  encoder: sentence-transformers/all-MiniLM-L6-v2
  max_tokens: 256                           # that are read at once
  rounds: 40

# Of the sections from here to seed, heads reads only method, assign.group and contrast.group.
model:
  name: google/bert_uncased_L-2_H-128_A-2   # any BERT
  max_tokens: 64                            # that are read at once; default 384
  max_output: 24                            # of a summary, or a passage to denoise; default 64
  beams: 5

# atc, no-assign, no-contrast, isolated, fedavg, fedavg-tasks or fedprox. It fills in the nulls below.
method: atc

train:
  batch: 16                                 # with DP-SGD, about sampling_rate times a site's units
  learning_rate: 2.0e-3                     # default 5.0e-4

assign:                                     # the warm-up, without labels
  rounds: 4                                 # default 20
  steps: 5                                  # in a round; default 50
  group: null                               # clusters, alone, all or tasks
  clusters: 2                               # the default, null, is the root of the number of sites

contrast:                                   # each site's own task
  rounds: 6                                 # default 20
  steps: 12                                 # default 100
  group: null                               # nearest, alone, all or tasks
  neighbours: 2                             # with the site itself; the default, null, is sites / clusters, at least 2
  weight: null                              # of the contrastive loss
  temperature: 1.0
  probes: 256                               # at most
  proximal: null                            # FedProx's mu

seed: 0                                     # only without DP-SGD; no setting fixes its noise

compute:
  ray: null                                 # auto, HOST:PORT or ray://HOST:PORT
