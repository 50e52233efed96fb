# The only changes that the tests make to examples/auto-scaling-group.

resource "lastrites_runbook" "web" {
  toml = file("web.toml")
}

resource "aws_autoscaling_group" "web" {
  # moto has no activities to wait for.
  wait_for_capacity_timeout = "0"
  force_delete              = true
}
