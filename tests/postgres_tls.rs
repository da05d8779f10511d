//! Connections to Postgres are encrypted and verified as the URL asks.

use std::os::unix::fs::PermissionsExt;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::harness::*;

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

#[test]
fn sslmode_means_what_it_does_to_libpq() {
    let mut postgres = Postgres::start();
    let connect = |postgres: &Postgres, host: &str, query: &str| {
        let url = format!(
            "postgres://carom@{host}:{}/postgres?hostaddr={}&{query}",
            postgres.address.port(),
            postgres.address.ip()
        );
        run(command(CAROM, &["keys", "create", "--role", "edge", "--database-url", &url])
            .current_dir(postgres.cluster()))
    };
    connect(&postgres, "db.example", "sslmode=require").fails(1, "TLS");

    let (ours, key) = (authority("ours"), KeyPair::generate().unwrap());
    let certificate = CertificateParams::new(["db.example".into()]).unwrap().signed_by(&key, &ours).unwrap();
    let files = [
        ("server.crt", certificate.pem()),
        ("server.key", key.serialize_pem()),
        ("ours.pem", ours.pem()),
        ("theirs.pem", authority("theirs").pem()),
        ("pg_hba.conf", "hostssl all all 127.0.0.0/8 trust".into()),
    ];
    for (name, text) in files {
        std::fs::write(postgres.cluster().join(name), text).unwrap();
        let file = std::fs::File::open(postgres.cluster().join(name)).unwrap();
        file.set_permissions(PermissionsExt::from_mode(0o600)).unwrap();
        Postgres::give(&file);
    }
    postgres.restart(&["ssl=on"]);
    for (host, query, refusal) in [
        ("db.example", "sslmode=disable", Some("no encryption")),
        ("db.example", "connect_timeout=5", None),
        ("other.example", "sslmode=require", None),
        ("db.example", "sslmode=verify-full&sslrootcert=ours.pem", None),
        ("other.example", "sslmode=verify-ca&sslrootcert=ours.pem", None),
        ("other.example", "sslmode=verify-full&sslrootcert=ours.pem", Some("not valid for name")),
        ("db.example", "sslmode=require&sslrootcert=theirs.pem", Some("certificate")),
        ("db.example", "sslmode=verify-full", Some("certificate")),
    ] {
        match refusal {
            None => drop(connect(&postgres, host, query).success()),
            Some(cause) => drop(connect(&postgres, host, query).fails(1, cause)),
        }
    }
}
