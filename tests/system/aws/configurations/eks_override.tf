# The only change that the tests make to examples/eks.

resource "lastrites_runbook" "workers" {
  toml = file("web.toml")
}
