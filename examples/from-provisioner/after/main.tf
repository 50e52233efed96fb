# Replaces ../before/main.tf, with the same state. The host keeps running, and nothing is torn down.
# Change nothing else in that apply: if it replaced a host, that host would get no teardown.
#
# NOT RUN ON A LIVE CLOUD. Its attribute names were checked against the provider's documentation.
#
#     lastrites terraform install
#     terraform init && terraform apply

terraform {
  required_version = ">= 1.7"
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
  description = "The NAME that ../before/main.tf gave to `lastrites runbook set`"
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

# `lastrites runbook set` created the runbook, so Terraform must import it.
import {
  to = lastrites_runbook.web
  id = var.name
}

resource "lastrites_runbook" "web" {
  name   = var.name
  script = file("${path.module}/../../teardown.sh")
}

resource "lastrites_token" "web" {
  runbook = lastrites_runbook.web.name
}

resource "aws_instance" "web" {
  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = var.subnet_id
  user_data     = lastrites_token.web.cloud_init

  lifecycle {
    # The running host keeps the user data that it booted with. Only a replacement gets the new user
    # data.
    ignore_changes = [user_data]
  }
}

resource "lastrites_guard" "web" {
  node = aws_instance.web.id
}

# Removes the resource from the state without running its provisioner. `count = 0` would run the
# provisioner, and so would a copy of the provisioner in this block with `destroy = true`.
removed {
  from = terraform_data.teardown

  lifecycle {
    destroy = false
  }
}
