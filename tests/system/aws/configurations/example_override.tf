# The only changes that the tests make to examples/aws.

resource "lastrites_runbook" "web" {
  script = null
  toml   = file("web.toml")
}

resource "aws_instance" "web" {
  instance_type = var.instance_type
}
