# The image's own configuration. Mount a file over it to set anything else.
listen: 0.0.0.0:6380
upstream:
  url: ${REDIS_URL}
log:
  format: json
