//! `backup`, `restore` and `move-to-postgres`: refusals, interruptions, and the order of the copied records.

use lastrites_tests::{Controller, Fleet, Postgres, Site, step, until};

use super::proxy::{Lost, Proxy};

const TABLES: &str = "SELECT COUNT(*) FROM pg_tables WHERE schemaname = 'public'";
/// Migrations commit too, but only the transaction that copies the records writes to the audit table.
const COMMIT_OF_COPY: [&str; 2] = ["INSERT INTO audit", "COMMIT"];

fn flags(controller: &Controller) -> String {
    controller.store().arguments().join(" ")
}

#[test]
fn a_command_that_is_refused_for_an_empty_database_makes_no_table_there() {
    let mut fleet = Fleet::new(&[]);
    let server = Postgres::new(&fleet.site);
    for command in ["backup backup", "key create spare --role admin"] {
        let line = format!("{command} {} --database-url {}", flags(&fleet.controller), server.url());
        fleet.cli.run(&line).exits(2).says(&fleet.controller.data_dir.to_string_lossy());
        assert_eq!(server.ask(TABLES), "0");
    }
    fleet.controller.stop();
    fleet.controller.database_url = Some(server.url());
    fleet.controller.spawn().wait().exits(2).says("lastrites move-to-postgres");
    assert_eq!(server.ask(TABLES), "0");
}

#[test]
fn a_restore_that_is_killed_at_its_commit_is_finished_by_the_same_backup_and_by_no_other() {
    for lost in [Lost::Statement, Lost::Response] {
        let fleet = Fleet::new(&[step("stop", "true")]);
        fleet.cli.ok(&format!("backup older {}", flags(&fleet.controller)));
        fleet.cli.token("--runbook web");
        fleet.cli.ok(&format!("backup newer {}", flags(&fleet.controller)));
        let (server, mut new) = (Postgres::new(&fleet.site), Controller::new(&fleet.site.host()));
        let proxy = Proxy::new(&fleet.site, &server);
        new.database_url = Some(proxy.url());
        proxy.hang_at(&COMMIT_OF_COPY, lost);
        let mut restore = fleet.cli.spawn(&format!("restore newer {}", flags(&new)));
        until("it commits", || proxy.has_hung());
        restore.kill();

        if matches!(lost, Lost::Response) {
            until("the commit has taken effect", || server.ask("SELECT COUNT(*) FROM fleet") == "1");
            fleet.cli.run(&format!("restore older {}", flags(&new))).exits(2).says(&server.ask("SELECT id FROM fleet"));
        }
        fleet.cli.ok(&format!("restore newer {}", flags(&new)));
        new.start();
        assert_eq!(new.cli().env("LASTRITES_URL", format!("https://{}", new.listen)).list("token").len(), 1);
    }
}

#[test]
fn a_move_that_is_killed_at_its_commit_is_finished_by_the_same_command() {
    for lost in [Lost::Statement, Lost::Response] {
        let mut fleet = Fleet::new(&[step("stop", "true")]);
        fleet.controller.stop();
        let server = Postgres::new(&fleet.site);
        let proxy = Proxy::new(&fleet.site, &server);
        let line = format!("move-to-postgres {} --database-url {}", flags(&fleet.controller), proxy.url());
        proxy.hang_at(&COMMIT_OF_COPY, lost);
        let mut first = fleet.cli.spawn(&line);
        until("it commits", || proxy.has_hung());
        first.kill();
        let fleets = if matches!(lost, Lost::Response) { "1" } else { "0" };
        until("the commit has had its effect", || server.ask("SELECT COUNT(*) FROM fleet") == fleets);

        fleet.controller.spawn().wait().exits(2);
        fleet.cli.ok(&line).says("lastrites.db.moved");
        fleet.controller.database_url = Some(server.url());
        fleet.controller.start();
        assert_eq!(fleet.cli.list("runbook").len(), 1);
    }
}

#[test]
fn move_backup_and_restore_keep_the_order_of_lists_and_each_nodes_successor() {
    let site = Site::new();
    let mut fleet = Fleet::start(Controller::new(&site.host()), &[step("stop", "echo \"$LASTRITES_SUCCESSOR\"")]);
    site.write("value", "true\n");
    for name in ["a_b", "a1", "a-c"] {
        fleet.cli.ok(&format!("runbook set {name} value"));
        fleet.cli.ok(&format!("key create {name} --role admin"));
    }
    let agents = [(); 3].map(|()| fleet.join("web"));
    let order = |fleet: &Fleet| {
        let lists = [("runbook", "name"), ("key", "name"), ("token", "id"), ("node", "id")];
        lists.map(|(list, field)| fleet.cli.list(list).iter().map(|item| item[field].clone()).collect::<Vec<_>>())
    };
    let before = order(&fleet);

    let server = Postgres::new(&site);
    server.ask("CREATE DATABASE english TEMPLATE template0 ENCODING 'UTF8' LOCALE_PROVIDER icu ICU_LOCALE 'en'");
    fleet.controller.stop();
    fleet.controller.database_url = Some(format!("postgres://postgres@{}/english", server.address()));
    fleet.cli.ok(&format!("move-to-postgres {}", flags(&fleet.controller)));
    fleet.controller.start();
    assert_eq!(order(&fleet), before);
    // This update moves the oldest node's row after the others in PostgreSQL's storage.
    fleet.cli.ok(&format!("node set {} --label role=web", agents[0].id));

    fleet.cli.ok(&format!("backup backup {}", flags(&fleet.controller)));
    fleet.controller.stop();
    (fleet.controller.data_dir, fleet.controller.database_url) = (site.path("restored"), None);
    fleet.cli.ok(&format!("restore backup {}", flags(&fleet.controller)));
    fleet.controller.start();
    assert_eq!(order(&fleet), before);
    let successors = agents.each_ref().map(|agent| fleet.cli.ok(&format!("teardown {}", agent.id)).stdout);
    assert_eq!(successors.each_ref().map(|it| it.trim()), [&agents[2].id, &agents[2].id, ""]);
}
