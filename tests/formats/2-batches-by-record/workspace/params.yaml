pipeline: tables
data:
  name: clinic
  private: stays.csv
  schema:
    age: {type: integer, min: 20, max: 79, bins: 3}
    ill: {type: category, values: ["no", "yes"]}
privacy: {epsilon: 2}
fit: {steps: 50}
