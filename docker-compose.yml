# A gateway and three sleds: docker compose up --build
# A fourth sled, while they run:  docker compose up -d delta
# See docs/compose.md.

x-node: &node
  image: ${SLEDMESH_IMAGE:-sledmesh}
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-health: &health
  interval: 5s
  timeout: 5s
  retries: 5
  start_period: 1m

# A sled takes its name, and the address that it advertises, from its hostname.
x-sled: &sled
  <<: *node
  pull_policy: never # the gateway's build makes the image
  command: [sledd, --join-file, /invite/token]
  depends_on: [gateway]
  healthcheck:
    <<: *health
    test: [CMD, sledd, ready]

services:
  gateway:
    <<: *node
    build: .
    hostname: gateway
    # A published port needs the API on the container's own address, hence --insecure.
    # It is published on the host's loopback only.
    command: [gateway, --name, gateway, --invite-file, /invite/token, --api-host, 0.0.0.0, --insecure]
    ports:
      - 127.0.0.1:${SLEDMESH_GRPC_PORT:-7410}:7410
      - 127.0.0.1:${SLEDMESH_HTTP_PORT:-7411}:7411
    volumes: ["gateway:/data", "invite:/invite"]
    healthcheck:
      <<: *health
      test: [CMD, gateway, ready]

  alpha:
    <<: *sled
    hostname: alpha
    volumes: ["alpha:/data", "invite:/invite:ro"]

  beta:
    <<: *sled
    hostname: beta
    volumes: ["beta:/data", "invite:/invite:ro"]

  gamma:
    <<: *sled
    hostname: gamma
    volumes: ["gamma:/data", "invite:/invite:ro"]

  delta:
    <<: *sled
    hostname: delta
    volumes: ["delta:/data", "invite:/invite:ro"]
    profiles: [extra]

volumes:
  invite:
  gateway:
  alpha:
  beta:
  gamma:
  delta:
