# ARGS go to the program, as in: make run ARGS='--listen 127.0.0.1:9000'
ARGS ?=
# The tests that need root are listed as ignored for anyone else.
ROOT_TESTS := $(if $(filter 0,$(shell id -u)),--include-ignored)

.PHONY: run test

run:
	@tools/need build-essential postgresql
	cargo build --release --locked --bin carom
	@exec "$${CARGO_TARGET_DIR:-target}/release/carom" serve $(ARGS)

test:
	@tools/need build-essential postgresql
	cargo test --locked -- $(ROOT_TESTS)
