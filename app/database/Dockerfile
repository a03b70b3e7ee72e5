# The database of compose.yaml: PostgreSQL 18, and the server of version 15 to read a volume of Upend 0.1.0.
FROM postgres:18-trixie
RUN apt-get update && apt-get install --yes --no-install-recommends postgresql-15 && rm -r /var/lib/apt/lists/*
COPY --chmod=755 entrypoint.sh /usr/local/bin/upend-entrypoint.sh
ENV OLD_PGDATA=/var/lib/postgresql OLD_PGBIN=/usr/lib/postgresql/15/bin
USER postgres
ENTRYPOINT ["upend-entrypoint.sh", "docker-entrypoint.sh"]
CMD ["postgres"]
