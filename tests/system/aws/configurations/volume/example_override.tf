# The only change that the tests make to examples/volume, apart from its unmount.toml.

resource "lastrites_runbook" "web" {
  script = null
  toml   = file("web.toml")
}
