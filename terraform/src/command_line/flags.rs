//! The flags of `terraform plan` and `terraform apply`, and the parser for them. To support a new flag of Terraform or
//! OpenTofu, add it to [`KNOWN_FLAGS`].

pub(crate) struct KnownFlag {
    name: &'static str,
    /// The value may follow as the next argument, and may then look like a flag.
    takes_value: bool,
    /// A second `plan` needs this flag to produce the same plan.
    pub(crate) affects_plan: bool,
    /// The gate passes this flag on to the `apply` of a saved plan.
    pub(crate) is_for_apply: bool,
}

const KNOWN_FLAGS: &[KnownFlag] = &[
    switch("allow-deferral").affecting_plan(),
    switch("auto-approve"),
    with_value("backup").for_apply(),
    switch("compact-warnings").for_apply(),
    switch("concise").for_apply(),
    switch("consolidate-errors").for_apply(),
    switch("consolidate-warnings").for_apply(),
    with_value("deprecation"),
    switch("destroy").affecting_plan(),
    switch("detailed-exitcode"),
    with_value("exclude").affecting_plan(),
    with_value("exclude-file").affecting_plan(),
    with_value("generate-config-out"),
    switch("input").for_apply(),
    with_value("invoke").affecting_plan(),
    switch("json").for_apply(),
    switch("lock").for_apply(),
    with_value("lock-timeout").for_apply(),
    switch("no-color").for_apply(),
    with_value("out"),
    with_value("parallelism").affecting_plan().for_apply(),
    switch("refresh").affecting_plan(),
    switch("refresh-only").affecting_plan(),
    with_value("replace").affecting_plan(),
    switch("show-sensitive").for_apply(),
    with_value("state").affecting_plan(),
    with_value("state-out"),
    with_value("target").affecting_plan(),
    with_value("target-file").affecting_plan(),
    with_value("var").affecting_plan(),
    with_value("var-file").affecting_plan(),
];

const fn switch(name: &'static str) -> KnownFlag {
    KnownFlag { name, takes_value: false, affects_plan: false, is_for_apply: false }
}

const fn with_value(name: &'static str) -> KnownFlag {
    KnownFlag { takes_value: true, ..switch(name) }
}

impl KnownFlag {
    const fn affecting_plan(self) -> Self {
        Self { affects_plan: true, ..self }
    }

    const fn for_apply(self) -> Self {
        Self { is_for_apply: true, ..self }
    }
}

pub(crate) enum Argument {
    Flag(Flag),
    Positional(String),
}

pub(crate) struct Flag {
    /// Without the leading dashes.
    pub(crate) name: String,
    pub(crate) value: Option<String>,
    /// The one or two arguments that the user wrote.
    pub(crate) original: Vec<String>,
    pub(crate) known: Option<&'static KnownFlag>,
}

/// Accepts `-name`, `--name`, `-name=value` and, for a known flag that takes a value, `-name value`.
pub(crate) fn parse(arguments: Vec<String>) -> impl Iterator<Item = Argument> {
    let mut arguments = arguments.into_iter();
    std::iter::from_fn(move || {
        let argument = arguments.next()?;
        let Some(flag) = argument.strip_prefix("--").or(argument.strip_prefix('-')) else {
            return Some(Argument::Positional(argument));
        };
        let (name, value) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        let known = KNOWN_FLAGS.iter().find(|known| known.name == name);
        let needs_next = value.is_none() && known.is_some_and(|known| known.takes_value);
        let next = needs_next.then(|| arguments.next()).flatten();
        let (name, value) = (name.to_owned(), value.map(str::to_owned).or(next.clone()));
        Some(Argument::Flag(Flag { name, value, original: [argument].into_iter().chain(next).collect(), known }))
    })
}

/// The arguments without the flags that `keep` rejects.
pub(crate) fn retain(arguments: Vec<String>, keep: impl Fn(&Flag) -> bool) -> Vec<String> {
    let kept = parse(arguments).flat_map(|argument| match argument {
        Argument::Flag(flag) if keep(&flag) => flag.original,
        Argument::Flag(_) => Vec::new(),
        Argument::Positional(other) => vec![other],
    });
    kept.collect()
}

/// Splits the value of an environment variable such as `TF_CLI_ARGS` into arguments.
pub(crate) fn split_variable(name: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Vec<String>, String> {
    shlex::split(&variable(name).unwrap_or_default())
        .ok_or_else(|| format!("{name} has an unclosed quote. Fix the variable, or unset it"))
}

/// Quotes arguments as the value of such a variable. Unlike a command line, the environment does not show secrets to
/// the machine's other users.
pub fn shell_join(arguments: &[String]) -> String {
    arguments.iter().map(|argument| format!("'{}'", argument.replace('\'', r"'\''"))).collect::<Vec<_>>().join(" ")
}
