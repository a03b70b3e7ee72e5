# Upend on PostgreSQL. Put UPEND_API_KEY and POSTGRES_PASSWORD in the environment, or in a .env file here.
name: upend

services:
  upend:
    build:
      context: .
      target: service
    environment:
      UPEND_API_KEY: ${UPEND_API_KEY:?set it to a long random secret}
      UPEND_VIEWER_KEY: ${UPEND_VIEWER_KEY:-}
      UPEND_WORKERS: ${UPEND_WORKERS:-}
      UPEND_DATABASE_URL: postgresql://upend@database/upend
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to another long random secret}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - data:/data
    depends_on:
      database:
        condition: service_healthy
    logging:
      driver: local  # it rotates, and the default does not
    init: true
    restart: unless-stopped
    stop_grace_period: 30s

  database:
    # PostgreSQL 18. Its first start upgrades a volume that holds a PostgreSQL 15 cluster.
    build: app/database
    environment:
      POSTGRES_USER: upend
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to another long random secret}
    volumes:
      - database:/var/lib/postgresql
    healthcheck:
      # Over TCP, since the server that first creates the database listens on its socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=upend]
      interval: 5s
      retries: 12
      start_period: 1h  # an upgrade copies every row; the first passing check ends this period
    restart: unless-stopped

volumes:
  data:
  database:
