# Public: write it from what you know of the table, never from its rows.
age: {type: integer, min: 18, max: 97, bins: 8}
sex: {type: category, values: [female, male]}
smoker: {type: category, values: [never, former, current], missing: true}
bmi: {type: decimal, min: 15, max: 49.9, places: 1, bins: 7, missing: true}
ward: {type: category, values: [cardiology, maternity, oncology, respiratory, surgery]}
admitted: {type: date, min: 2023-01-01, max: 2024-12-31, bins: 8}
nights: {type: integer, min: 0, max: 30, edges: [1, 2, 3, 5, 8, 14]}
readmitted: {type: category, values: ["no", "yes"]}
