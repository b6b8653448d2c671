tables:
  sales:
    from: "{region}.csv"
    data-sets: {region: [eu, us]}
    into: lake/sales
    key: [id]
