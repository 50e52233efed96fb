# An Auto Scaling group whose instances are torn down on a scale-in, an instance refresh, a spot
# interruption and a destroy. The controller needs a connection `aws`: see docs/how-to/groups.md.
#
# NOT RUN ON A LIVE CLOUD. It has run with the real AWS provider, against the emulator moto.
#
#     lastrites terraform install
#     terraform init && terraform apply
#     lastrites group show "$(terraform output -raw group)"
#     terraform destroy

terraform {
  required_version = ">= 1.4"
  required_providers {
    aws       = { source = "hashicorp/aws" }
    lastrites = { source = "terraform.local/lastrites/lastrites" }
  }
}

# The region and the credentials come from the environment.
provider "aws" {}

# The provider reads the controller URL and the API key from LASTRITES_CONFIG, like the CLI.
provider "lastrites" {}

variable "name" {
  description = "Names the runbook and the group. No other state in the namespace may have it: web-staging, say"
  type        = string
}

variable "ami" {
  description = "An x86_64 image with cloud-init, systemd, and curl or wget"
  type        = string
}

variable "subnet_id" {
  description = "A subnet with a route to the controller"
  type        = string
}

variable "vpc_id" {
  description = "The VPC of that subnet"
  type        = string
}

variable "controller_cidr" {
  description = "Where the controller is, such as 10.0.0.10/32"
  type        = string
}

variable "capacity" {
  description = "How many instances the group has"
  type        = number
  default     = 2
}

resource "lastrites_runbook" "web" {
  name = var.name
  toml = <<-EOT
    on_notice = "all"

    [[step]]
    name = "stop"
    run = "systemctl stop app"
    check = "systemctl cat app"
    timeout = "90s"
  EOT
}

resource "lastrites_token" "web" {
  runbook = lastrites_runbook.web.name
  notices = "aws"
}

resource "aws_security_group" "web" {
  name_prefix = "${var.name}-"
  vpc_id      = var.vpc_id
}

resource "aws_vpc_security_group_egress_rule" "controller" {
  security_group_id = aws_security_group.web.id
  cidr_ipv4         = var.controller_cidr
  ip_protocol       = "tcp"
  from_port         = 7422
  to_port           = 7422
}

resource "aws_launch_template" "web" {
  name_prefix            = "${var.name}-"
  image_id               = var.ami
  instance_type          = "t3.micro"
  vpc_security_group_ids = [aws_security_group.web.id]
  user_data              = base64encode(lastrites_token.web.cloud_init)
}

resource "aws_autoscaling_group" "web" {
  name_prefix         = "${var.name}-"
  min_size            = 0
  max_size            = 10
  desired_capacity    = var.capacity
  vpc_zone_identifier = [var.subnet_id]

  launch_template {
    id      = aws_launch_template.web.id
    version = aws_launch_template.web.latest_version
  }
}

resource "lastrites_group" "web" {
  auto_scaling_group = aws_autoscaling_group.web.id
  aws_connection     = "aws"

  # The agents need this rule to reach the controller until their teardowns have ended.
  depends_on = [aws_vpc_security_group_egress_rule.controller]
}

output "group" {
  value = lastrites_group.web.name
}
