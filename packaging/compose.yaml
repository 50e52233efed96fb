# The controller with SQLite. Set LASTRITES_IMAGE, and LASTRITES_ADVERTISE to the name at which hosts reach this machine.
name: lastrites
services:
  controller:
    image: ${LASTRITES_IMAGE:?the image from packaging/build}
    command:
      - serve
      - --data-dir=/var/lib/lastrites/data
      - --listen=0.0.0.0:7422
      - --advertise=${LASTRITES_ADVERTISE:?the name at which hosts reach this machine}
    ports: ["7422:7422"]
    volumes: ["data:/var/lib/lastrites"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # It reaps the processes that a script leaves behind.
    init: true
    restart: unless-stopped
    # Longer than the config's `shutdown_timeout`.
    stop_grace_period: 30s
    # Each node needs one descriptor.
    ulimits:
      nofile: 524288
    healthcheck:
      test: [CMD, curl, --fail, --silent, --cacert, data/ca.pem, "https://localhost:7422/healthz"]
volumes:
  data:
