# From the data set's description at UCI. Numbers get the paper's 32 equal bins, and "?" is a missing value.
age: {type: integer, min: 17, max: 90}
workclass:
  type: category
  missing: true
  values: [Private, Self-emp-not-inc, Self-emp-inc, Federal-gov, Local-gov, State-gov, Without-pay, Never-worked]
fnlwgt: {type: integer, min: 0, max: 1500000}
education:
  type: category
  values: [Preschool, 1st-4th, 5th-6th, 7th-8th, 9th, 10th, 11th, 12th, HS-grad, Some-college, Assoc-voc,
    Assoc-acdm, Bachelors, Masters, Prof-school, Doctorate]
education-num: {type: integer, min: 1, max: 16}
marital-status:
  type: category
  values: [Married-civ-spouse, Divorced, Never-married, Separated, Widowed, Married-spouse-absent, Married-AF-spouse]
occupation:
  type: category
  missing: true
  values: [Tech-support, Craft-repair, Other-service, Sales, Exec-managerial, Prof-specialty, Handlers-cleaners,
    Machine-op-inspct, Adm-clerical, Farming-fishing, Transport-moving, Priv-house-serv, Protective-serv, Armed-Forces]
relationship: {type: category, values: [Wife, Own-child, Husband, Not-in-family, Other-relative, Unmarried]}
race: {type: category, values: [White, Asian-Pac-Islander, Amer-Indian-Eskimo, Other, Black]}
sex: {type: category, values: [Female, Male]}
capital-gain: {type: integer, min: 0, max: 99999}
capital-loss: {type: integer, min: 0, max: 4999}
hours-per-week: {type: integer, min: 1, max: 99}
native-country:
  type: category
  missing: true
  values: [United-States, Cambodia, England, Puerto-Rico, Canada, Germany, Outlying-US(Guam-USVI-etc), India, Japan,
    Greece, South, China, Cuba, Iran, Honduras, Philippines, Italy, Poland, Jamaica, Vietnam, Mexico, Portugal, Ireland,
    France, Dominican-Republic, Laos, Ecuador, Taiwan, Haiti, Columbia, Hungary, Guatemala, Nicaragua, Scotland,
    Thailand, Yugoslavia, El-Salvador, Trinadad&Tobago, Peru, Hong, Holand-Netherlands]
income: {type: category, values: ["<=50K", ">50K"]}
