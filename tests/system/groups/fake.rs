//! A controller whose connection `aws` goes to the fake in `server.py`.

use std::net::SocketAddr;
use std::thread;

use lastrites_tests::{
    Agent, Controller, Fleet, Host, Process, Site, Step, eventually, example, step, text, until, workspace,
};
use serde_json::{Value, json};

pub(super) const GROUP: &str = "web";
pub(super) const SECRET: &str = "secret-of-the-tests";
const BUILT_IN_ACTIONS: [&str; 2] =
    ["elasticloadbalancing:DescribeTargetHealth", "elasticloadbalancing:DeregisterTargets"];

pub(super) struct Fake {
    pub(super) fleet: Fleet,
    pub(super) address: SocketAddr,
    _server: Process,
}

/// A step that appends its name and its instance's id to the timeline as it ends.
pub(super) fn recorded(name: &str, body: &str) -> Step {
    step(name, &format!("{body}\necho \"$LASTRITES_STEP $LASTRITES_INSTANCE_ID\" >>\"$SITE/timeline\""))
}

pub(super) fn instance(agent: &Agent) -> String {
    agent.instance_id.clone().expect("a test's agent has one")
}

impl Fake {
    /// The controller has a container's credentials. The Auto Scaling group [`GROUP`] exists, and is not added yet.
    #[track_caller]
    pub(super) fn new(connection: &str, steps: &[Step]) -> Self {
        let container =
            |host: Host, url: &str| host.env("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{url}/container"));
        Self::with_credentials(container, connection, steps)
    }

    /// `credentials` prepares the controller's environment, and gets the fake's URL.
    #[track_caller]
    pub(super) fn with_credentials(
        credentials: impl FnOnce(Host, &str) -> Host,
        connection: &str,
        steps: &[Step],
    ) -> Self {
        let site = Site::new();
        let (address, script) = (site.address(), workspace().join("tests/system/groups/server.py"));
        let arguments = [script.display().to_string(), address.ip().to_string(), address.port().to_string()];
        let python = crate::aws::installed("LASTRITES_TEST_MOTO").join("python");
        let mut server = site.host().env("PYTHONDONTWRITEBYTECODE", "1").spawn(python, arguments);
        server.wait_for("listening");
        let url = format!("http://{address}");
        let mut controller = Controller::new(&credentials(site.host().env("AWS_ENDPOINT_URL", &url), &url));
        controller.config = format!("{}poll_interval = '300ms'\n{connection}", example("groups", "[connections.aws]"));
        let fake = Self { fleet: Fleet::start(controller, steps), address, _server: server };
        fake.call(json!(["launch", GROUP, []]));
        fake.deny(&[]);
        fake
    }

    /// Calls a method of the fake: `[METHOD, ARGUMENT...]`.
    #[track_caller]
    pub(super) fn call(&self, call: Value) -> Value {
        let arguments =
            ["--silent", "--fail", "--data-raw", &call.to_string(), &format!("http://{}/control", self.address)];
        let output = self.fleet.site.host().command("curl").args(arguments).output().expect("curl is installed");
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", self.fleet.site.read("violations")))
    }

    /// The controller may make the calls in the manual's IAM policy and those of the built-ins, except for these.
    #[track_caller]
    pub(super) fn deny(&self, denied: &[&str]) {
        let policy: Value = serde_json::from_str(&example("groups", "2012-10-17")).expect("the policy is JSON");
        let statements = policy["Statement"].as_array().expect("a list");
        let actions = statements.iter().flat_map(|it| it["Action"].as_array().expect("a list")).map(text);
        let mut allowed: Vec<_> = actions.chain(BUILT_IN_ACTIONS.map(str::to_owned)).collect();
        allowed.retain(|action| !denied.contains(&action.as_str()));
        self.call(json!(["allow", allowed]));
    }

    /// Returns the name of the group's hook.
    #[track_caller]
    pub(super) fn add_group(&self, flags: &str) -> String {
        text(&self.fleet.cli.json(&format!("group add {GROUP} --connection aws {flags}"))["id"])
    }

    /// Launches an instance in [`GROUP`], and joins its node.
    #[track_caller]
    pub(super) fn launch(&self, name: &str) -> Agent {
        let agent = self.fleet.join(name);
        self.call(json!(["launch", GROUP, [instance(&agent)]]));
        agent
    }

    #[track_caller]
    pub(super) fn scale_in(&self, agent: &Agent) {
        self.call(json!(["scale_in", GROUP, [instance(agent)]]));
    }

    /// The hooks, the hooks that hold each instance, and the suspended processes.
    #[track_caller]
    pub(super) fn group(&self) -> Value {
        self.call(json!(["inspect", GROUP]))
    }

    /// How often the fake has seen an action, an access key or an error code.
    #[track_caller]
    pub(super) fn count(&self, what: &str) -> u64 {
        self.call(json!(["count", what])).as_u64().expect("a number")
    }

    /// Waits until the controller has made this call a few more times, so that it has acted on what it saw before.
    #[track_caller]
    pub(super) fn await_polls(&self, action: &str) {
        let before = self.count(action);
        until("the controller has polled again", || self.count(action) >= before + 4);
    }

    /// What has happened to an instance, in order, except for heartbeats.
    pub(super) fn events(&self, instance: &str) -> Vec<String> {
        self.all_events(instance).into_iter().filter(|event| event != "heartbeat").collect()
    }

    pub(super) fn all_events(&self, instance: &str) -> Vec<String> {
        let timeline = self.fleet.site.read("timeline");
        let own = timeline.lines().map(|line| line.split(' ').collect::<Vec<_>>()).filter(|words| words[1] == instance);
        own.map(|words| words[0].to_owned()).collect()
    }

    #[track_caller]
    pub(super) fn await_event(&self, instance: &str, event: &str) {
        until(&format!("{instance} has the event {event}"), || self.all_events(instance).iter().any(|it| it == event));
    }

    /// Waits until the instance has a notice in this state.
    #[track_caller]
    pub(super) fn await_notice(&self, instance: &str, state: &str) -> Value {
        eventually(&format!("{instance} has a notice that is {state}"), || {
            self.fleet.cli.list("notice").into_iter().find(|it| it["instance_id"] == instance && it["state"] == state)
        })
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        let violations = self.fleet.site.read("violations");
        eprint!("{violations}");
        assert!(violations.is_empty() || thread::panicking(), "a message does not match botocore's model");
    }
}
