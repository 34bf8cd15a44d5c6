# A Cluster is detected from any of its nodes.
upstream:
  url: redis://node-1.example.com:6379
  seeds: [node-2.example.com:6379, node-3.example.com:6379]  # tried if that one is down
cache:
  rules:
    # Data that is guarded by a lock in another slot.
    - {match: "account:*", consistency: strict}
