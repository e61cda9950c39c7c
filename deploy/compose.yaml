# Three nodes on one machine, to try a cluster. docs/installation.md has the steps.
name: gantry

x-node: &node
  image: gantry
  pull_policy: never
  restart: unless-stopped
  # Longer than --drain.
  stop_grace_period: 45s
  secrets: [admin]

x-settings: &settings
  GANTRY_CLUSTER: 172.28.76.11,172.28.76.12,172.28.76.13
  GANTRY_ADMIN_SECRET_FILE: /run/secrets/admin

services:
  node-1:
    <<: *node
    environment: { <<: *settings, GANTRY_ADVERTISE: 172.28.76.11 }
    networks: { default: { ipv4_address: 172.28.76.11 } }
    volumes: [node-1:/data]
  node-2:
    <<: *node
    environment: { <<: *settings, GANTRY_ADVERTISE: 172.28.76.12 }
    networks: { default: { ipv4_address: 172.28.76.12 } }
    volumes: [node-2:/data]
  node-3:
    <<: *node
    environment: { <<: *settings, GANTRY_ADVERTISE: 172.28.76.13 }
    networks: { default: { ipv4_address: 172.28.76.13 } }
    volumes: [node-3:/data]

networks:
  default:
    ipam:
      config: [{ subnet: 172.28.76.0/24 }]

volumes:
  node-1:
  node-2:
  node-3:

secrets:
  admin:
    file: admin.secret
