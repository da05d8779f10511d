//! What can be checked of running on Citus without having it. `make test-citus` is the real check.

use std::fs;
use std::path::Path;

use regex::{Regex, regex};

use crate::harness::*;

/// A statement that names a large table must not match any of these.
const REFUSED: [(&str, &str); 7] = [
    (r"\bctid\b", "a ctid means nothing outside its shard"),
    (r"(?s)\bUPDATE (LARGE)\b.*\bnextval\(", "draw the numbers first, and pass them in"),
    (r"\bLATERAL\b", "use `= ANY` or a range, and merge the rows in the writer"),
    (
        r"(?s)\((SELECT|EXISTS)\b[^()]*\bFROM (LARGE) WHERE [^;]*?\bgiven\.",
        "a subquery cannot refer to `unnest`'s rows",
    ),
    (r"(?s)\bINTO (LARGE)\b.*\bDO UPDATE\b.*\b(now|\w+_timestamp)\(\)", "take the time from `excluded`"),
    (r"\b(FROM|JOIN) (LARGE)( AS \w+)?(,| (LEFT )?JOIN) (TABLE)\b", "read each table by itself"),
    (r"\b(FROM|JOIN) (TABLE)( AS \w+)?(,| (LEFT )?JOIN) (LARGE)\b", "read each table by itself"),
];
/// A statement that has this comment is run with `citus.subquery_pushdown`, which allows a LATERAL.
const PER_SHARD: &str = "/* on each shard */";

struct Rules {
    names_large_table: Regex,
    refused: Vec<(Regex, &'static str)>,
}

impl Rules {
    /// Each argument has the tables' names, with `|` between them.
    fn new(large_tables: &str, all_tables: &str) -> Self {
        let compile =
            |pattern: &str| Regex::new(&pattern.replace("LARGE", large_tables).replace("TABLE", all_tables)).unwrap();
        Self {
            names_large_table: compile(r"\b(FROM|JOIN|INTO|UPDATE) (\w+, )?(LARGE)\b"),
            refused: REFUSED.iter().map(|&(pattern, remedy)| (compile(pattern), remedy)).collect(),
        }
    }

    /// What to do instead, if Citus would refuse the statement.
    fn remedy(&self, sql: &str) -> Option<&'static str> {
        let mut sql = Vec::from_iter(sql.split_whitespace()).join(" ");
        if sql.contains(PER_SHARD) {
            sql = sql.replace("LATERAL", "");
        }
        let broken = self.refused.iter().find(|(pattern, _)| pattern.is_match(&sql));
        broken.filter(|_| self.names_large_table.is_match(&sql)).map(|&(_, remedy)| remedy)
    }

    fn check_folder(&self, folder: &Path, problems: &mut Vec<String>) {
        for entry in fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() {
                self.check_folder(&path, problems);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let code = fs::read_to_string(&path).unwrap();
                for text in regex!(r#"//.*|'"'|"(?s:\\.|[^"\\])*""#).find_iter(&code).map(|found| found.as_str()) {
                    if let Some(remedy) = self.remedy(text).filter(|_| text.starts_with('"')) {
                        problems.push(format!("{}: {remedy}:\n{text}", path.display()));
                    }
                }
            }
        }
    }
}

#[test]
fn the_large_tables_and_their_statements_keep_the_rules_for_citus() {
    let postgres = Postgres::empty_database();
    run(&mut command(CAROM, &["database", "distribute", "--database-url", &postgres.url()])).fails(1, "Citus");
    run(&mut command(CAROM, &["keys", "create", "--role", "admin", "--database-url", &postgres.url()])).success();

    let schema_problems = postgres.sql(
        "WITH large AS (SELECT name, name::regclass AS id, attnum FROM large_tables
                        LEFT JOIN pg_attribute ON attrelid = name::regclass AND attname = distribution_column)
         SELECT name, 'has no such column' FROM large WHERE attnum IS NULL
         UNION ALL SELECT name, 'needs a primary key, to be copied while in use' FROM large
             WHERE NOT EXISTS (SELECT FROM pg_index WHERE indrelid = id AND indisprimary)
         UNION ALL SELECT name, 'has a unique index without its distribution column' FROM large
             JOIN pg_index ON indrelid = id WHERE indisunique AND attnum <> ALL (indkey)
         UNION ALL SELECT name, 'has a trigger or a foreign key' FROM large JOIN pg_trigger ON tgrelid = id",
    );
    assert_eq!(schema_problems, "");

    let large_tables = postgres.sql("SELECT string_agg(name, '|') FROM large_tables");
    let all_tables = postgres.sql("SELECT string_agg(tablename, '|') FROM pg_tables WHERE schemaname = 'public'");
    let (rules, mut problems) = (Rules::new(&large_tables, &all_tables), Vec::new());
    rules.check_folder(Path::new("src/writer/store"), &mut problems);
    assert!(problems.is_empty(), "\n{}\n", problems.join("\n\n"));

    for refused in [
        "DELETE FROM links WHERE ctid = ANY ($1)",
        "UPDATE links SET rev = nextval('revs')",
        "SELECT * FROM unnest($1) AS hash, LATERAL (SELECT code FROM links WHERE spelling = hash LIMIT 1) AS link",
        "SELECT (SELECT owner_id FROM links WHERE code = given.code) FROM unnest($1) AS given (code)",
        "INSERT INTO answers VALUES ($1) ON CONFLICT (id) DO UPDATE SET created_at = now()",
        "SELECT * FROM links LEFT JOIN click_totals USING (code, domain_id)",
        "SELECT * FROM owners, links",
    ] {
        assert!(rules.remedy(refused).is_some(), "{refused}");
    }
}
