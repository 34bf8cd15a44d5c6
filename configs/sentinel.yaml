# The primary that a group of sentinels names.
upstream:
  password: ${REDIS_PASSWORD}        # the primary's, for the proxy's own housekeeping
  sentinel:
    name: main
    addresses:
      - sentinel-1.example.com:26379
      - sentinel-2.example.com:26379
      - sentinel-3.example.com:26379
    password: ${SENTINEL_PASSWORD}
