#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# For slow/test_services.py, which has made PostgreSQL's cluster in /tmp/cluster.
out=${out:?run.sh sources this file}

postgres=/usr/lib/postgresql/17/bin

sql() { $postgres/psql -h /tmp/cluster -U nobody -qAt postgres -c "$1"; }
start_endless_query() { { sql "$1" || true; } &>/dev/null & }
# backend_of CONDITION: fails until there is one.
backend_of() { sql "select pid from pg_stat_activity where pid != pg_backend_pid() and $1" | grep .; }

start_postgres() {
	setpriv --reuid 65534 --regid 65534 --clear-groups \
		$postgres/postgres -D /tmp/cluster -k /tmp/cluster -h '' -c jit=off &>postgres.log &
	postmaster=$!
	until sql 'select 1' &>/dev/null; do sleep 1; done
}

# Leaves one query that is slow from a row lock.
lock_a_row() {
	sql "create table accounts as select 1 as id, 100 as balance"
	start_endless_query "begin; update accounts set balance = 0 where id = 1; select pg_sleep(9999)"
	await backend_of "wait_event = 'PgSleep'" >/dev/null
	start_endless_query "update accounts set balance = balance + 1 where id = 1"
	await backend_of "wait_event_type = 'Lock'" >"$out/locked_pid"
}

record_wall_time() {
	sql "create table logs as select string_agg(md5(i::text), ' ') as line
		from generate_series(1, 9000) i group by i % 30"
	start_endless_query "select count(*) from logs where line ~ '(\w+) .* \1 .* \1$'"
	await backend_of "state = 'active' and query like 'select count%'" >"$out/regex_pid"
	record postgres --wall -F 199 -d 10 -p "$(<"$out/regex_pid"),$(<"$out/locked_pid")"
	sql "select pg_terminate_backend($(<"$out/regex_pid"))" >/dev/null
}

start_others() {
	redis-server --port 0 --unixsocket redis.socket --io-threads 1 --hz 1 &>/dev/null &
	memcached -u root -s memcached.socket -t 32 &
	cat >nginx.conf <<-END
		daemon off; user root; worker_processes 8; pid $PWD/nginx.pid; events {}
	END
	nginx -c "$PWD/nginx.conf" -e stderr &
	{ head -c 9M /dev/zero && sleep 9999; } | xz -0 -T8 --block-size=1M >/dev/null &
	python3 "$REPO/tests/bidprof/programs/waiters.py" >python.ready &
	until [[ -S redis.socket && -S memcached.socket && -s nginx.pid && -s python.ready ]]; do
		sleep 1
	done
	sleep 5
}

# compare FOLDER COMMAND...: runs COMMAND before each tool. eu-stack wakes threads, so it is last.
compare() {
	local name pid pids
	mkdir "$out/$1"
	for name in postgres redis-server memcached nginx xz python3; do
		pids=$(pgrep -d ' ' -x $name)
		"${@:2}"
		for pid in $pids; do
			grep -H . "/proc/$pid"/task/*/{syscall,user_stack}
		done >"$out/$1/$name.proc"
		"${@:2}"
		bidprof stacks -p "${pids// /,}" -o "$out/$1/$name.bid"
		for pid in $pids; do
			eu-stack -q -n 0 -p "$pid"
		done >"$out/$1/$name.eu"
	done
}

drop_caches() { echo 3 >/proc/sys/vm/drop_caches; }

services_run() {
	local postmaster stats=/sys/kernel/debug/build_id/stats
	start_postgres
	lock_a_row
	record_wall_time
	start_others
	compare warm true
	grep unwind_readaheads $stats >"$out/table_reads"
	compare dropped drop_caches
	grep unwind_readaheads $stats >>"$out/table_reads"
	kill -QUIT "$postmaster"
}
