//! Backups, restores and recovery, by the commands of docs/backup.md.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::harness::*;

const MANUAL: &str = include_str!("../docs/backup.md");
const PAGE: &str = "https://shop.example/a";
const NEW_PAGE: &str = "https://shop.example/new";

fn key(api: &Api, new: Value) -> (Api, Value) {
    let made = api.post("keys", new).is(201).json();
    (Api::new(api.address, made["key"].as_str().unwrap()), made["id"].clone())
}

fn link(api: &Api, alias: &str) -> Value {
    api.post("urls", json!({"long_url": PAGE, "custom_alias": alias, "title": "a title"})).is(201).json()
}

fn edit(api: &Api, code: &str, change: Value) {
    api.patch(&format!("urls/{code}"), change).is(200);
}

/// An installation with one of everything that can change between a backup and its restore.
struct Scene {
    admin: Api,
    sales: Api,
    leaked: (Api, Value),
}

/// What was made after the backup.
struct Later {
    support: (Api, Value),
    guest: Api,
    guest_code: String,
    created_at: Value,
}

impl Scene {
    fn before_backup(admin: Api) -> Self {
        let (sales, _) = key(&admin, json!({"role": "user", "owner": "sales"}));
        for alias in ["edited", "deleted", "erased", "reused", "reused-limited", "paused", "resumed", "unchanged"] {
            link(&sales, alias);
        }
        edit(&sales, "resumed", json!({"disabled": true}));
        edit(&sales, "edited", json!({"expires_at": "2200-01-01T00:00:00Z"}));
        admin.post("blocklist", json!({"entry": "forgiven.example"})).is(201);
        Self { leaked: key(&admin, json!({"role": "admin"})), admin, sales }
    }

    fn after_backup(&self) -> Later {
        let Self { admin, sales, leaked } = self;
        edit(sales, "edited", json!({"long_url": NEW_PAGE, "expires_at": null, "redirect_status": 307}));
        edit(sales, "deleted", json!({"password": "set after the backup"}));
        sales.delete("urls/deleted").is(204);
        for code in ["erased", "reused", "reused-limited"] {
            sales.delete(&format!("urls/{code}?permanent=true")).is(204);
        }
        admin.create(json!({"long_url": NEW_PAGE, "custom_alias": "reused"}));
        admin.create(json!({"long_url": NEW_PAGE, "custom_alias": "reused-limited", "max_clicks": 9}));
        edit(sales, "paused", json!({"disabled": true}));
        edit(sales, "resumed", json!({"disabled": false}));
        let created_at = link(sales, "new")["created_at"].take();
        link(sales, "new-paused");
        edit(sales, "new-paused", json!({"disabled": true}));
        link(sales, "new-locked");
        edit(admin, "new-locked", json!({"disabled": true}));
        sales.create(json!({"long_url": "https://phish.example/", "custom_alias": "phish"}));

        admin.post("domains", json!({"host": "brand.example", "root_url": PAGE, "ignore_case": true})).is(201);
        let support = key(
            admin,
            json!({"role": "user", "owner": "support", "quota": 9, "domains": ["brand.example"], "name": "desk", "expires_at": "2200-01-01T00:00:00Z"}),
        );
        support.0.create(json!({"long_url": PAGE, "custom_alias": "HelpCentre", "domain": "brand.example"}));
        let nobody = Api { address: admin.address, headers: String::new() };
        let anonymous = nobody.post("urls", json!({"long_url": PAGE})).is(201).json();

        let suspect = nobody.create(json!({"long_url": "https://paypa1.example/", "custom_alias": "suspect-link"}));
        wait_for("the warning page", || {
            let mut visitor = Client::connect(admin.address);
            (0..50).any(|_| visitor.get(&suspect).status == 200)
        });
        link(&leaked.0, "spam");
        admin.post("abuse/spam/decisions", json!({"action": "block_maker"})).is(200);

        admin.post("blocklist", json!({"entry": "phish.example", "reason": "a bank"})).is(201);
        admin.delete("blocklist?entry=forgiven.example").is(204);
        wait_for("the sweep", || Client::connect(admin.address).get("/phish").status == 410);
        // Last, so that nothing but the revocation itself can take it to the edge.
        admin.delete(&format!("keys/{}", leaked.1)).is(204);
        Client::connect(admin.address).get("/never-a-link").is(404);

        let guest = Api::new(admin.address, anonymous["manage_token"].as_str().unwrap());
        Later { support, guest, guest_code: anonymous["short_code"].as_str().unwrap().into(), created_at }
    }

    fn check_recovered(&self, later: &Later) {
        let Self { admin, sales, leaked } = self;
        let visit = |path: &str| Client::connect(admin.address).get(path);
        let read = |code: &str| sales.get(&format!("urls/{code}")).is(200).json();
        let fresh = admin.shorten(PAGE);
        wait_for("the edge to sync afresh", || visit(&fresh).status == 302);

        visit("/edited").is(307).leads_to(NEW_PAGE);
        assert_eq!([&read("edited")["expires_at"], &read("edited")["title"]], [&json!(null), &json!("a title")]);
        assert_eq!(read("new")["created_at"], later.created_at);
        for code in ["/new", "/resumed", "/unchanged"] {
            visit(code).leads_to(PAGE);
        }
        for code in ["/deleted", "/paused", "/new-paused", "/new-locked", "/phish"] {
            visit(code).is(410);
        }
        sales.get("urls/deleted").is(404);
        assert_eq!(sales.codes("state=deleted"), ["deleted"]);
        assert_eq!(sales.post("urls/deleted/restore", json!({})).is(200).json()["state"], "disabled");
        sales.delete("urls/deleted").is(204);
        visit("/reused").leads_to(NEW_PAGE);
        assert_eq!(admin.get("urls/reused").is(200).json()["title"], json!(null));
        assert_eq!(admin.get("abuse/reused").is(200).json()["maker"], json!(null));
        visit("/reused-limited").is(410);
        assert!(!admin.get("audit?code=erased").is(200).body.contains(PAGE));
        let history = sales.get("audit?code=edited").json()["entries"].take();
        assert_eq!(history[0]["actor"]["name"], "recovery after a restore");
        assert_eq!(history[1]["after"]["expires_at"], "2200-01-01T00:00:00Z");
        assert_eq!(read("phish")["state"], "blocked");
        sales.patch("urls/new-locked", json!({"disabled": false})).problem(403, "an admin");
        for code in ["paused", "new-paused"] {
            edit(sales, code, json!({"disabled": false}));
            wait_for("the link to open", || visit(&format!("/{code}")).header("location") == Some(PAGE));
        }

        wait_for("the revocation", || leaked.0.get("keys").status == 401);
        later.guest.get(&format!("urls/{}", later.guest_code)).is(200);
        later.support.0.get("urls/HelpCentre?domain=brand.example").is(200);
        later.support.0.post("urls", json!({"long_url": PAGE, "domain": "default"})).problem(403, "brand.example");
        sales.get("urls/HelpCentre?domain=brand.example").is(404);
        let keys = admin.get("keys").json();
        let support = keys["keys"].as_array().unwrap().iter().find(|key| key["owner"] == "support").unwrap();
        assert_eq!([&support["id"], &support["quota"]], [&later.support.1, &json!(9)]);
        assert_eq!([&support["name"], &support["expires_at"]], ["desk", "2200-01-01T00:00:00Z"]);
        key(admin, json!({"role": "user"}));
        Client::connect(admin.address).request("GET", "/HELPCENTRE", "Host: brand.example\r\n", "").leads_to(PAGE);

        sales.post("urls", json!({"long_url": "https://phish.example/again"})).problem(400, "blocklist");
        sales.shorten("https://forgiven.example/");
        let entries = admin.get("blocklist").json()["entries"].take();
        assert_eq!(entries[1]["reason"], "a bank");
        assert_eq!(admin.get("abuse/spam").json()["maker"], entries[0]["entry"]);
        visit("/spam").is(410);

        assert!(visit("/suspect-link").is(200).body.contains("may be unsafe"));
        wait_for("the link to be queued again", || {
            admin.get("abuse").json()["links"][0]["short_code"] == "suspect-link"
        });
    }
}

/// Runs a block of the manual beside a data directory.
fn follow(words: &str, data_dir: &Path) -> std::process::Command {
    let script =
        recipe(MANUAL, words).replace("DATA ", "data ").replace("DATA/", "$PWD/data/").replace("DATA\n", "data\n");
    shell(&script, data_dir.parent().unwrap())
}

/// Starts the manual's restore, with the usual options of `serve` in the environment.
fn restore(serve: &Serve, file: &str) -> Process {
    let script = recipe(MANUAL, "carom serve --data-dir").replace("DATA", "data").replace("carom.backup", file);
    let mut command = shell(&script.replace("carom serve", "exec carom serve"), serve.data_dir.parent().unwrap());
    command
        .env("CAROM_LISTEN", serve.address.to_string())
        .env("CAROM_ADMIN_LISTEN", "none")
        .env("CAROM_ANONYMOUS", "1");
    let mut process = Process::start(&mut command, serve.data_dir.with_file_name("restored.log"));
    process.wait_for_log("Carom is listening");
    process
}

#[test]
fn serve_restores_a_backup_and_recovers_every_later_change_by_itself() {
    let mut serve = Serve::start(&["--anonymous"]);
    let admin_key = fs::read_to_string(serve.data_dir.join("admin.key")).unwrap();
    let links = Links::seed(serve.address, &admin_key, 600);
    let scene = Scene::before_backup(serve.api());
    let webhook = Webhook::start();
    let secret = webhook.add_sink(&scene.admin, "hook", json!({"tag": "watched"}));
    run(&mut follow("carom backup carom.backup", &serve.data_dir)).success();
    let file = serve.data_dir.with_file_name("carom.backup");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    links.add(serve.address, 600);
    let later = scene.after_backup();

    // Killed, so that the table's last checkpoint is older than its records.
    serve.process.kill();
    let start = |file: &Path| {
        let args = ["serve", "--listen", &address().to_string(), "--admin-listen", "none", "--data-dir"];
        run(command(CAROM, &args).arg(&serve.data_dir).arg("--restore").arg(file))
    };
    start(&file).fails(1, "will not replace");
    let mut restored = restore(&serve, "carom.backup");
    // There is no moment in which the revoked key works.
    scene.leaked.0.get("keys").is(401);
    serve.get(&scene.admin.shorten(PAGE)).is(302);
    scene.check_recovered(&later);
    assert_eq!(links.check(serve.address), 1200);
    assert!(restored.log().contains("Keys: 1 restored, 1 revoked"), "{}", restored.log());
    serve.get(&scene.admin.create(json!({"long_url": PAGE, "tags": ["watched"]}))).is(302);
    webhook.wait_for_events(2);
    assert!(webhook.deliveries().iter().all(|delivery| delivery.is_signed_with(&secret)));

    // 0.1.0's manual went on with this, which now has nothing left to do.
    let again = run(follow("carom table export", &serve.data_dir).env("CAROM_DATA_DIR", &serve.data_dir)).success();
    assert!(again.contains("0 created, 0 updated"), "{again}");
    restored.stop(Signal::INT);

    // On a new machine, the file alone is enough.
    let dir = scratch();
    let moved =
        Serve::start_with(command(CAROM, &[]), dir.path().join("data"), dir, &["--restore", file.to_str().unwrap()]);
    assert_eq!(fs::read_to_string(moved.data_dir.join("admin.key")).unwrap(), admin_key);
    moved.get("/edited").leads_to(PAGE);
    Api::new(moved.address, admin_key.trim()).get("urls/edited").is(200);
}

#[test]
fn a_plain_dump_restores_too_and_a_failed_restore_never_passes_for_an_empty_installation() {
    let mut serve = Serve::start(&[]);
    let old = serve.api().shorten(PAGE);
    run(&mut follow("pg_dump", &serve.data_dir)).success();
    let new = serve.api().shorten(NEW_PAGE);
    serve.get(&new).is(302);
    assert!(serve.process.stop(Signal::INT).success());
    run(&mut follow("carom backup carom.backup", &serve.data_dir)).fails(1, "is not running");

    let dir = serve.data_dir.parent().unwrap();
    let dump = fs::read(dir.join("carom.dump")).unwrap();
    fs::write(dir.join("cut.dump"), &dump[..dump.len() / 2]).unwrap();
    fs::write(dir.join("links.csv"), "short_code,long_url\n").unwrap();
    fs::rename(serve.data_dir.join("postgres"), serve.data_dir.join("postgres.old")).unwrap();
    let start = |args: &[&str]| {
        let mut command = command(CAROM, &["serve", "--admin-listen", "none", "--data-dir", "data", "--listen"]);
        command.arg(serve.address.to_string()).args(args).current_dir(dir);
        command
    };
    run(&mut start(&["--restore", "links.csv"])).fails(1, "is not a whole file from `carom backup`");
    run(&mut start(&["--restore", "cut.dump"])).fails(1, "cannot restore cut.dump");
    run(&mut start(&[])).fails(1, "did not finish");

    let mut restored = Process::start(&mut start(&["--restore", "carom.dump"]), dir.join("restored.log"));
    restored.wait_for_log("Carom is listening");
    for path in [old, new] {
        serve.api().get(&format!("urls{path}")).is(200);
    }
    restored.stop(Signal::INT);
}

/// Takes a backup of a stack, and later puts a database that was restored from it behind the writer.
struct Fleet {
    stack: Stack,
    dir: TempDir,
}

impl Fleet {
    fn back_up(stack: Stack) -> Self {
        let dir = scratch();
        run(shell("carom backup carom.backup", dir.path()).env("CAROM_DATABASE_URL", stack.postgres.url())).success();
        Self { stack, dir }
    }

    fn restore(&mut self) {
        self.stack.postgres.sql("CREATE DATABASE restored");
        let url = format!("postgres://carom@{}/restored", self.stack.postgres.address);
        run(&mut shell(&recipe(MANUAL, "pg_restore").replace("DATABASE_URL", &url), self.dir.path())).success();
        self.stack.writer.use_database(&url);
        self.stack.edge.process.wait_for_log("the database lacks commits");
    }

    fn shell(&self, script: &str) -> Output {
        let mut shell = shell(script, self.dir.path());
        run(shell
            .env("CAROM_URL", format!("http://{}", self.stack.writer.address))
            .env("CAROM_KEY", &self.stack.admin_key))
    }

    fn recover_from(&self, edge: &Edge) -> String {
        self.shell(&recipe(MANUAL, "carom table export").replace("DATA", edge.data("").to_str().unwrap())).success()
    }
}

#[test]
fn a_fleet_recovers_from_its_edges_and_changes_after_the_restore_win() {
    let stack = Stack::with_own_postgres(&["--anonymous"], &[]);
    let scene = Scene::before_backup(Api::new(stack.edge.address, &stack.admin_key));
    let (admin, sales) = (&scene.admin, &scene.sales);
    for alias in ["stopped", "retitled", "moved", "stays-off"] {
        link(sales, alias);
    }
    edit(sales, "stays-off", json!({"disabled": true}));
    let (mut lagging, mut fleet) = (stack.another_edge(), Fleet::back_up(stack));

    edit(sales, "stopped", json!({"long_url": "https://shop.example/halfway"}));
    lagging.catch_up();
    let early =
        fleet.shell(&format!("carom table export --data-dir {:?} > early", fleet.stack.edge.catch_up().data("")));
    early.success();
    lagging.process.kill();
    // A new domain would otherwise wait for that edge.
    fleet.stack.postgres.sql("UPDATE edges SET seen_at = now() - interval '1 minute'");
    edit(sales, "stopped", json!({"long_url": NEW_PAGE}));
    edit(sales, "retitled", json!({"disabled": true}));
    edit(sales, "moved", json!({"long_url": NEW_PAGE, "redirect_status": 308}));
    edit(sales, "stays-off", json!({"disabled": false}));
    let later = scene.after_backup();

    fleet.restore();
    lagging.restart();
    lagging.process.wait_for_log("the database lacks commits");
    admin.post("urls", json!({"long_url": PAGE})).problem(503, "paused");
    fleet.stack.edge.get("/new").leads_to(PAGE);
    fleet.stack.edge.get("/nothing").is(503);
    assert!(fleet.stack.carom(&["edges"]).stderr.contains("carom table export"));
    // The first new owner gets the id of a lost one.
    let (stranger, _) = key(admin, json!({"role": "user", "owner": "stranger"}));
    // Its key has the id of a lost one too, so that comes back under the next.
    let id_is_taken = Later { support: (later.support.0, json!(6)), ..later };
    edit(admin, "stopped", json!({"disabled": true}));
    edit(sales, "retitled", json!({"title": "newer"}));
    edit(sales, "moved", json!({"long_url": "https://shop.example/after"}));
    edit(sales, "stays-off", json!({"disabled": true}));

    fleet.shell("carom import early").fails(1, "add --overwrite");
    assert!(fleet.shell("carom import early --dry-run").success().contains("1 updated"));
    assert_eq!(sales.get("urls/stopped").json()["long_url"], PAGE);
    fleet.shell("carom import early --overwrite").fails(1, "export its table again");
    let summary = fleet.recover_from(&fleet.stack.edge);
    assert!(summary.contains("keep a later change from the database: 3"), "{summary}");
    admin.post("urls", json!({"long_url": PAGE})).problem(503, "paused");
    // An older copy undoes nothing.
    assert!(fleet.recover_from(&lagging).contains("0 created, 0 updated"));

    scene.check_recovered(&id_is_taken);
    let read =
        |code: &str, fields: [&str; 2]| fields.map(|field| admin.get(&format!("urls/{code}")).json()[field].take());
    assert_eq!(read("stopped", ["state", "long_url"]), ["disabled", NEW_PAGE]);
    assert_eq!(read("retitled", ["state", "title"]), ["disabled", "newer"]);
    assert_eq!(read("moved", ["redirect_status", "long_url"]), [json!(308), json!("https://shop.example/after")]);
    assert_eq!(read("stays-off", ["state", "long_url"]), ["disabled", PAGE]);
    assert_eq!(stranger.codes(""), [""; 0]);
}

#[test]
fn recovery_is_for_admins_and_takes_no_key_that_the_database_did_not_sign() {
    let stack = Stack::with_own_postgres(&[], &[]);
    let user = stack.user("sales");
    user.post("recovery", json!({})).problem(403, "admin");
    let export =
        stack.carom(&["table", "export", "--data-dir", stack.edge.catch_up().data("").to_str().unwrap()]).success();

    let mut entry: Value =
        serde_json::from_str(export.lines().find(|line| line.contains(r#"\"role\":\"user\""#)).unwrap()).unwrap();
    let mut value: Value = serde_json::from_str(entry["entry"]["value"].as_str().unwrap()).unwrap();
    (value["role"], value["sha256"]) = (json!("admin"), json!("ab".repeat(32)));
    entry["entry"]["value"] = value.to_string().into();
    let answer = stack.api.post("recovery", json!({"entries": [entry["entry"]]})).is(200).json();
    assert_eq!([&answer["unsigned"], &answer["keys_restored"]], [1, 0]);

    let line = |url: &str| {
        json!({"short_code": "a", "long_url": url, "options": {}, "disabled": false,
               "locked": false, "blocked": false, "deleted": false, "generated": false})
    };
    for url in ["javascript:alert(1)", "https://shop.example/\r\nSet-Cookie: a=b"] {
        stack.api.post("recovery", json!({"links": [line(url)]})).problem(400, "long_url");
    }
    stack.api.post("recovery", json!({"links": vec![line(PAGE); 501]})).problem(400, "at most 500");
    assert_eq!(stack.api.post("recovery", json!({"links": vec![line(PAGE); 500]})).is(200).json()["created"], 1);
}

/// In place of systemd and sudo. The service runs as its unit says, but without the unit's sandbox.
const SYSTEMD_STAND_IN: &str = r#"
sudo() { "$@"; }
setting() { sed -n "s/^$1=//p" "$UNIT"; }
systemctl() {
    case $1 in
    stop) kill -TERM "$service"; wait "$service" ;;
    start)
        install -d -o "$(setting User)" -m "$(setting StateDirectoryMode)" "/var/lib/$(setting StateDirectory)"
        : > service.log
        setpriv --reuid "$(setting User)" --regid "$(setting User)" --clear-groups --pdeathsig KILL \
            $(setting ExecStart) >> service.log 2>&1 &
        service=$!
        until grep -q 'Carom is listening' service.log; do kill -0 "$service" || { cat service.log >&2; exit 1; }; sleep 0.05; done
    esac
}
"#;

#[test]
#[ignore = "needs root"]
fn the_systemd_recipe_works_as_it_is_written() {
    let (dir, listen) = (scratch(), address());
    // A mount namespace gives the script its own copies of the system's directories.
    let script = format!(
        r#"{SYSTEMD_STAND_IN}
        cp -a /etc etc && mount --bind etc /etc
        cp "$(command -v carom)" carom
        for path in /var/lib /var/log /usr/local/bin; do mount -t tmpfs -o mode=755 none $path; done
        mkdir -p /var/backups /etc/carom && mount -t tmpfs -o mode=755 none /var/backups
        install carom /usr/local/bin/carom
        id carom >/dev/null 2>&1 || useradd --system --user-group carom
        printf 'listen = "{listen}"\nadmin-listen = "none"\ndrain-delay = 0' > /etc/carom/serve.toml
        systemctl start carom
        carom shorten {PAGE} --alias before
        {}
        carom shorten {NEW_PAGE} --alias after
        carom links disable after
        curl --silent http://{listen}/never-a-link
        {}
        systemctl stop carom
        systemctl start carom
        carom links enable after
        carom links list
        systemctl stop carom"#,
        recipe(MANUAL, "sudo carom backup"),
        recipe(MANUAL, "systemctl stop"),
    );
    fs::write(dir.path().join("script"), script).unwrap();
    let mut namespace = shell("unshare --mount bash -eo pipefail script", dir.path());
    let listed =
        run(namespace.env("UNIT", concat!(env!("CARGO_MANIFEST_DIR"), "/tuning/systemd/carom.service"))).success();

    let is_active = |url: &str| listed.lines().any(|line| line.contains(url) && line.contains(" active "));
    assert!(is_active(PAGE) && is_active(NEW_PAGE), "{listed}");
}

#[test]
fn recovery_never_opens_a_guarded_link_nor_gives_back_its_clicks() {
    // Never Citus, which `carom backup` refuses.
    let stack = Stack::with_postgres(Postgres::start(), &[], &[]);
    let api = stack.api.clone();
    let submit = |code: &str, password: &str| {
        Client::connect(api.address).request("POST", &format!("/{code}"), "", &format!("password={password}"))
    };
    for alias in ["added", "added-then-edited"] {
        link(&api, alias);
    }
    for alias in ["kept", "changed", "changed-again", "removed", "moved"] {
        api.create(json!({"long_url": PAGE, "custom_alias": alias, "password": "old"}));
    }
    api.create(json!({"long_url": PAGE, "custom_alias": "limited", "max_clicks": 1}));
    // Each loses a guard and a secret rule in one edit, and has another edit after the restore.
    let rules = json!([{"if": {"query": {"secret": true}}, "url": NEW_PAGE}]);
    let opened = [
        ("ruled", json!({"password": null}), json!({"redirect_status": 301})),
        ("half-ruled", json!({"password": null, "max_clicks": 9}), json!({"redirect_status": 301})),
        ("rerouted", json!({"password": null}), json!({"long_url": NEW_PAGE})),
        ("half-rerouted", json!({"password": null, "max_clicks": 9}), json!({"long_url": NEW_PAGE})),
        ("counted", json!({"max_clicks": null}), json!({"redirect_status": 301})),
    ];
    for (alias, ..) in &opened {
        let (guard, value) = if *alias == "counted" { ("max_clicks", json!(9)) } else { ("password", json!("old")) };
        let rules = if alias.ends_with("rerouted") { json!(null) } else { rules.clone() };
        api.create(json!({"long_url": PAGE, "custom_alias": alias, "rules": rules, guard: value}));
    }
    let mut fleet = Fleet::back_up(stack);

    for alias in ["added", "added-then-edited", "changed", "changed-again"] {
        edit(&api, alias, json!({"password": "new"}));
    }
    for (alias, lost, _) in &opened {
        let mut change = lost.clone();
        change["rules"] = json!(null);
        edit(&api, alias, change);
    }
    edit(&api, "kept", json!({"redirect_status": 307}));
    edit(&api, "removed", json!({"password": null}));
    edit(&api, "moved", json!({"long_url": NEW_PAGE}));
    edit(&api, "limited", json!({"max_clicks": 3}));
    api.create(json!({"long_url": PAGE, "custom_alias": "fresh", "password": "new"}));
    (0..2).for_each(|_| drop(submit("limited", "").is(303)));
    let unpublished = "SELECT count(*) FROM links WHERE has_unpublished_clicks";
    wait_for("the clicks to reach the feed", || fleet.stack.postgres.sql(unpublished) == "0");
    fleet.stack.edge.catch_up();

    fleet.restore();
    for code in ["added", "changed", "limited", "fresh"] {
        submit(code, "old").is(503);
    }
    edit(&api, "added-then-edited", json!({"redirect_status": 301}));
    edit(&api, "changed-again", json!({"password": "newest"}));
    for (alias, _, later) in &opened {
        edit(&api, alias, later.clone());
    }
    submit("added-then-edited", "").is(503);

    let report = fleet.recover_from(&fleet.stack.edge);
    assert!(report.contains("password or destination was lost: 5"), "{report}");
    wait_for("creates to resume", || api.post("urls", json!({"long_url": PAGE})).status == 201);
    let marker = api.shorten(PAGE);
    wait_for("the edge to sync afresh", || fleet.stack.edge.get(&marker).status == 302);

    submit("kept", "old").is(303).leads_to(PAGE);
    submit("changed-again", "newest").is(303);
    fleet.stack.edge.get("/removed").is(302);
    submit("limited", "").is(303);
    submit("limited", "").is(410);
    assert_eq!(api.codes("state=disabled").len(), 5);
    for (alias, ..) in &opened {
        submit(alias, "").is(if *alias == "counted" { 303 } else { 403 });
    }
    assert_eq!(api.get("urls/counted").json()["clicks_used"], 1);

    // Enabling such a link does not open it. Only a new password does.
    api.patch("urls/fresh", json!({"disabled": false})).problem(400, "no destination");
    for code in ["added", "added-then-edited", "changed", "fresh"] {
        edit(&api, code, json!({"disabled": false, "long_url": PAGE}));
        fleet.stack.edge.catch_up().get(&format!("/{code}")).is(200);
        submit(code, "old").is(403);
        edit(&api, code, json!({"password": "again"}));
        submit(code, "again").is(303);
    }
    assert!(fleet.recover_from(&fleet.stack.edge).contains("0 created, 0 updated"));
}
