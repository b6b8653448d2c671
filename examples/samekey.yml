tables:
  refunds:
    from: refunds.csv
    into: lake/refunds
    key: [order_id]
    references: [order_id=orders]
  orders: {from: [orders.csv, late.csv], into: lake/orders, key: [order_id], version-by: [updated_at]}
