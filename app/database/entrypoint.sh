#!/bin/bash
# Copy the cluster at OLD_PGDATA into a new cluster at PGDATA, unless that exists, then run the arguments.
#
# A dump and restore rebuilds the indexes, which pg_upgrade would keep although the C library's collation changes.
# PGDATA appears only once it is complete, so an interrupted upgrade starts again. The old cluster is kept.
set -euo pipefail
staging_directory=$PGDATA.incomplete

start_server() {
    local pg_ctl=$1 data_directory=$2 port=$3
    "$pg_ctl" start --silent --timeout=3600 --pgdata="$data_directory" \
        --options="-c listen_addresses= -c port=$port -k $PGHOST -c hba_file=$PGHOST/pg_hba.conf"
}

stop_servers() {
    local mode=$1
    for data_directory in "$OLD_PGDATA" "$staging_directory"; do
        if [[ -e $data_directory/postmaster.pid ]]; then
            pg_ctl stop --mode="$mode" --silent --timeout=3600 --pgdata="$data_directory"
        fi
    done
}

upgrade_cluster() (
    PGHOST=$(mktemp --directory)
    export PGHOST PGUSER=$POSTGRES_USER
    echo "local all all trust" >"$PGHOST/pg_hba.conf"
    # A killed container leaves this file, and its process id may be in use in this container.
    rm -f "$OLD_PGDATA/postmaster.pid"
    # A damaged cluster may never finish a clean shutdown.
    trap 'stop_servers immediate; rm -r "$PGHOST"' EXIT

    echo "Upgrading the PostgreSQL $(<"$OLD_PGDATA/PG_VERSION") cluster at $OLD_PGDATA into $PGDATA"
    rm -rf "$staging_directory"
    initdb --username="$PGUSER" --encoding=UTF8 --auth=trust --pgdata="$staging_directory" >/dev/null
    cp "$OLD_PGDATA/pg_hba.conf" "$staging_directory"

    # Docker gives an empty volume the image's permissions, and the server refuses any but these.
    chmod 700 "$OLD_PGDATA"
    start_server "$OLD_PGBIN/pg_ctl" "$OLD_PGDATA" 5415
    start_server pg_ctl "$staging_directory" 5418

    # initdb has created this role. The dump's ALTER ROLE then restores its password.
    pg_dumpall --port=5415 | sed "0,/^CREATE ROLE $PGUSER;\$/{//d}" |
        psql --port=5418 --dbname=postgres --no-psqlrc --quiet --set=ON_ERROR_STOP=1 >/dev/null
    vacuumdb --port=5418 --all --analyze-only --quiet

    stop_servers fast
    mv --no-target-directory "$staging_directory" "$PGDATA"
    echo "Upgraded. The old cluster remains at $OLD_PGDATA, and is no longer used."
)

if [[ -s $OLD_PGDATA/PG_VERSION && ! -s $PGDATA/PG_VERSION ]]; then
    upgrade_cluster
fi
exec "$@"
