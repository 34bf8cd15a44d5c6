# The least that says anything. Every key is optional: see annotated.yaml.
listen: 127.0.0.1:6380
upstream:
  url: redis://127.0.0.1:6379
