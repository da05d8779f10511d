# ARGS go to the program, as in: make run ARGS='--listen 127.0.0.1:9000'
ARGS ?=
# The tests that need root are listed as ignored for anyone else.
ROOT_TESTS := $(if $(filter 0,$(shell id -u)),--include-ignored)
# The tests spend much of their time waiting for other processes.
TEST_THREADS ?= 4
TEST_PACKAGES := build-essential postgresql nginx haproxy varnish pgbouncer prometheus chromium-driver faketime runc tini \
	btrfs-progs pebble curl openssl iproute2 git ca-certificates util-linux mount passwd python3-venv \
	clickhouse-server kcat nodejs npm

.PHONY: run test test-citus bench bench-store bench-isolation bench-bulk bench-replicas bench-scale sizing soak fuzz

run:
	@tools/need build-essential postgresql
	cargo build --release --locked --bin carom
	@exec "$${CARGO_TARGET_DIR:-target}/release/carom" serve $(ARGS)

test:
	@tools/need $(TEST_PACKAGES)
	@tools/build-released >/dev/null
	@tools/python-env >/dev/null
	@tools/node-env >/dev/null
	CAROM_TEST_IO=auto cargo test --locked -- $(ROOT_TESTS) --skip citus:: --test-threads $(TEST_THREADS)
	tools/second-pass $(ROOT_TESTS) --test-threads $(TEST_THREADS)

# Not part of .ci/run, because no distribution packages Citus.
test-citus:
	@tools/test-citus --check
	@tools/need $(TEST_PACKAGES)
	@tools/build-released >/dev/null
	@tools/python-env >/dev/null
	@tools/node-env >/dev/null
	tools/test-citus $(ROOT_TESTS) --test-threads $(TEST_THREADS)
	$(if $(ROOT_TESTS),,tools/test-citus --ignored --test-threads $(TEST_THREADS) citus::)

# The fault loops, longer and with new seeds. A failure prints the CAROM_SEED that repeats it.
soak:
	@tools/need build-essential postgresql
	CAROM_SOAK=$${CAROM_SOAK:-25} CAROM_SEED=$${CAROM_SEED:-$$(date +%s)} \
		cargo test --locked --release --test blackbox -- $(ROOT_TESTS) crashes:: damage:: model:: upgrades::

fuzz:
	@command -v cargo-fuzz >/dev/null || cargo install --locked cargo-fuzz
	for target in $$(cargo fuzz list); do \
		cargo fuzz run --sanitizer none $$target -- -dict=fuzz/words.dict -max_total_time=$${SECONDS_EACH:-300} || exit 1; \
	done

bench:
	@tools/need build-essential postgresql nginx haproxy caddy clickhouse-server kcat curl
	cargo bench --locked --bench compare -- $(ARGS)

bench-store:
	@tools/need build-essential postgresql
	cargo bench --locked --bench store

bench-isolation:
	@tools/need build-essential postgresql
	cargo bench --locked --bench isolation -- $(ARGS)

bench-bulk:
	@tools/need build-essential postgresql
	cargo bench --locked --bench bulk -- $(ARGS)

bench-replicas:
	@tools/need build-essential postgresql
	cargo bench --locked --bench replicas -- $(ARGS)

bench-scale:
	@tools/test-citus --check
	@tools/need build-essential postgresql
	cargo bench --locked --bench scale -- $(ARGS)

# The projections in the sizing section of docs/deployment.md.
sizing:
	@tools/need build-essential
	cargo bench --locked --bench sizing
