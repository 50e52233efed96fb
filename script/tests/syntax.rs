//! Tests the syntax check with this host's shells.

#![cfg(test)]

use lastrites_script::{check_syntax, check_syntax_for_any_host};

const SHEBANGS: [&str; 4] = ["", "#!/bin/sh\n", "#!/bin/bash -eu\n", "#!/usr/bin/env bash\n"];

#[track_caller]
fn passes(script: &str) {
    assert_eq!((check_syntax(script, None), check_syntax_for_any_host(script)), (Ok(()), Ok(())), "{script}");
}

#[track_caller]
fn syntax_error(script: &str) -> String {
    check_syntax(script, None).expect_err(script)
}

#[test]
fn a_syntax_error_is_found_under_every_shell() {
    for shebang in SHEBANGS {
        for body in [
            "if true; then\n  echo drained\n",
            "echo 'drained\n",
            "true\nfi\n",
            "if false; then\n  exit 1\nfi\n)\n",
            "true ||\n  exit 1\n)\n",
            "trap 'echo; exit 1' INT\n)\n",
            "exec >/dev/null 2>&1\n)\n",
            "echo \"usage: $0 file\"\nfi\n",
            "alias k='kubectl -n prod'\n)\n",
        ] {
            let script = format!("{shebang}{body}");
            syntax_error(&script);
            check_syntax_for_any_host(&script).expect_err(&script);
        }
    }
    assert!(syntax_error("true\ntrue\n)\n").contains("line 3"));
}

#[test]
fn an_error_after_which_bash_exits_0_is_found() {
    assert!(syntax_error("true\n[[ a b ]]\ntrue\n").contains("line 2"));
}

#[test]
fn a_here_document_that_swallows_code_is_found_with_the_line_that_should_end_it() {
    for shebang in SHEBANGS {
        for body in [
            "  cat <<END\n  leaving\n  END\n  echo drained\n",
            "cat <<-'END'\n\tleaving\n    END\necho drained\nexit 0\n",
            "cat <<END\nleaving\nEND \necho drained",
            "if true; then cat <<END\n  leaving\n  END\nfi\n",
            "cat <<END\n  leaving\n  END\necho drained\ncat <<END\nleft\nEND\n",
            "cat <<END\nleaving\nEND # of it\necho drained\ncat <<END\nleft\nEND\n",
            "cat <<END\nleaving\nEND;\necho drained\ncat <<END\nleft\nEND\n",
        ] {
            let error = syntax_error(&format!("{shebang}{body}"));
            assert!(
                error.contains(&format!("line {}: `END`", shebang.lines().count() + 3)),
                "{shebang}{body}: {error}"
            );
        }
        assert!(syntax_error(&format!("{shebang}cat <<END\nleaving\nEOF\necho drained\n")).contains("here-document"));
    }
}

#[test]
fn valid_scripts_pass_under_every_shell() {
    for shebang in SHEBANGS {
        for body in [
            "",
            "echo no end of line # comment",
            "echo continued \\",
            "cat <<END\nleaving\nEND",
            "cat <<-END\n\tleaving\n\tEND\necho $((1 << 2))\n",
            "cat <<END\n  END\nEND\n",
            "cat <<END\n  cat <<END\n  END\n  cat <<END\n  END\nEND\n",
            "echo '\n  cat <<END\n  END\n'\ncat <<END\nEND\n",
            "echo 'cat <<END'\nEND() { :; }\n  END\ncat <<END\nEND\n",
            "tail -n +4 \"$0\" | base64 -d\nexit 0\n)(' <<payload\n",
            "tail -n +3 \"$0\" | base64 -d; exit $? # done\n)('\n",
            "main() { sed '1,/^__DATA__$/d' \"$0\"; exit; }\nmain\n__DATA__\n)('\n",
            "exec python3 -x \"$0\"\nprint('it is (Python')\n",
        ] {
            passes(&format!("{shebang}{body}"));
        }
    }
}

#[test]
fn syntax_that_a_script_enables_while_it_runs_is_valid() {
    passes("#!/bin/bash\nshopt -s extglob\nrm -f /nowhere/!(keep)\n");
    passes("source /etc/app/lib.sh\ncase $1 in +([0-9])) ;; esac\n");
    passes("#!/bin/sh\nalias try='{'\ntry true; }\n");
    passes("#!/bin/sh\n[ -n \"$BASH_VERSION\" ] || exec bash \"$0\" \"$@\"\nunits=(web db)\n");
    passes("exit $((0))\nnotes (and more\n");
    syntax_error("#!/bin/sh\n[ -n \"$BASH_VERSION\" ] || exec bash \"$0\" \"$@\"\nfi\n");
    syntax_error("#!/bin/bash\nfind . -name x\nrm -f /nowhere/!(keep)\n");
    syntax_error("#!/bin/bash\nrm -f /nowhere/!(keep)\n");
    syntax_error("#!/bin/bash\nshopt -s extglob\nrm -f /nowhere/!(keep)\nfi\n");
    syntax_error("#!/bin/bash\nshopt -s extglob\nrm -f /nowhere/!(keep)\ncat <<END\n END\n");
}

#[test]
fn what_cannot_be_checked_passes() {
    passes("#!/bin/cat\n)(");
    passes("# Drains.\n#!/usr/bin/env no-such-python\n)(");
    assert_eq!(check_syntax("#!/opt/no-such/bash\n)(", None), Ok(()));
    assert_eq!(check_syntax(")(", Some("no-such-user")), Ok(()));
}

#[test]
fn another_host_may_have_bash_for_its_sh() {
    assert_eq!(check_syntax_for_any_host("#!/bin/sh\nunits=(web db)\n"), Ok(()));
}

#[test]
fn none_of_a_script_is_run() {
    let dir = tempfile::tempdir().unwrap();
    let touch = format!("touch {}/ran", dir.path().display());
    for shebang in SHEBANGS.into_iter().chain(["#!/bin/bash -i\n", "#!/bin/sh +n\n"]) {
        let script = format!("{shebang}set +n\n{touch}\necho $({touch}) `{touch}` >{}/out\n", dir.path().display());
        passes(&script);
        syntax_error(&format!("{script})"));
    }
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}
