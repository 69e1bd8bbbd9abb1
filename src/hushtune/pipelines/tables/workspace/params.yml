# A change above seed, or to data.target, can ask for a new charge: `hushtune plan` shows it first.
pipeline: tables

data:
  name: sample-tables                       # the data set whose budget pays
  private: data/sample_table.csv            # keep real data in private/, or outside the workspace
  encoding: null                            # of private text files that are not UTF-8, such as cp1252
  schema: data/sample_table_schema.yaml     # public types, bounds and categories; null estimates them, at a cost
  target: readmitted                        # a column that users will predict, or null
  user_column: user_id                      # whom privacy.unit: user protects
  record_column: null                       # each record's own id, which batches need under privacy.unit: record
  public_test: data/sample_table_test.csv   # public rows, or null; exact figures on them are published
  holdout: null                             # a share of the units, such as 0.2, kept apart to judge the rows by, with noise

privacy:
  epsilon: 2.0
  delta: 1.0e-6
  unit: record                              # record or user, as the budget was opened

# Only while data.schema is null.
estimate:
  share: 0.2                                # of the budget
  bins: 16                                  # at most, for a number or a date
  locale: null                              # such as de or en_US, if the preflight cannot tell 1.986 or 03/04/2024

marginals:
  method: aim                               # across sites: flaim; baselines: independent, naive-flaim, distaim
  workload: null                            # such as [[age, sex, smoker]]; null is all pairs, each with the target
  model_mb: 8                               # the cap on the model's size

# Only across sites. They are Ray actors if compute.ray is set, and else run in this process.
federation:
  sites: null                               # null makes each file of data.private a site
  colluders: 1                              # the claim holds against so many sites, which know their own noise
  timeout: 600                              # seconds until a site counts as dropped out
  rounds: 10
  rate: 1.0                                 # the share of the sites that takes part in a round
  local_steps: 1                            # marginals that a site picks in a round
  measured_by: everyone                     # in the round; or pickers, as in the paper

seed: 0                                     # public stages only; no setting fixes a release's noise

fit:
  steps: 5000

rows:
  count: null                               # null is as many as the noisy counts show
  given: null                               # such as {ward: surgery, age: {min: 65}}
  rules: null                               # such as [{never: {sex: male, pregnant: true}}]

compute:
  ray: null                                 # auto, HOST:PORT or ray://HOST:PORT
