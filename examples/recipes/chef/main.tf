# Chef from cloud-init. The run list is a var of the guard, not part of the user data, so a change
# reaches the host at its next Chef run and replaces nothing. A destroy deletes the host's Chef node and
# client. runbook.toml shows the connection that the controller needs for that.
#
# NOT RUN ON A LIVE CLOUD, nor with a real cloud-init, systemd or chef-client.
#
#     lastrites terraform install
#     terraform init && terraform apply
#     terraform apply -var 'run_list=["role[base]", "role[web]"]'

terraform {
  required_version = ">= 1.4"
  required_providers {
    aws       = { source = "hashicorp/aws" }
    lastrites = { source = "terraform.local/lastrites/lastrites" }
  }
}

variable "name" {
  description = "Names the runbook and the host. No other state in the namespace may have it: web-staging, say"
  type        = string
}

variable "ami" {
  description = "An x86_64 image with cloud-init, systemd, curl, jq and chef-client, whose licence is accepted"
  type        = string
}

variable "subnet_id" {
  description = "A subnet with routes to the controller and the Chef server"
  type        = string
}

variable "chef_server_url" {
  description = "Such as https://chef.example.com/organizations/acme"
  type        = string
}

variable "validation_client_name" {
  description = "Such as acme-validator"
  type        = string
}

variable "validation_key" {
  description = "The validator's private key. Whoever can read the user-data or the state has it."
  type        = string
  sensitive   = true
}

variable "run_list" {
  type    = list(string)
  default = ["role[base]"]
}

locals {
  # The agent joins under the host name, and Chef uses the same name for its node.
  client_rb = <<-END
    chef_server_url '${var.chef_server_url}'
    validation_client_name '${var.validation_client_name}'
    node_name '${var.name}'
  END

  cloud_config = {
    hostname = var.name
    write_files = [
      { path = "/etc/chef/client.rb", permissions = "0644", content = local.client_rb },
      { path = "/etc/chef/validation.pem", permissions = "0600", content = var.validation_key },
      { path = "/usr/local/sbin/run-chef", permissions = "0755", content = file("${path.module}/run-chef.sh") },
      { path = "/run/first-boot/lastrites.sh", permissions = "0600", content = lastrites_token.web.cloud_init },
      { path = "/run/first-boot/chef.sh", permissions = "0600", content = file("${path.module}/first-boot.sh") },
    ]
    runcmd = ["sh /run/first-boot/lastrites.sh", "sh /run/first-boot/chef.sh"]
  }
}

resource "lastrites_runbook" "web" {
  name = var.name
  toml = file("${path.module}/runbook.toml")
}

resource "lastrites_token" "web" {
  runbook = lastrites_runbook.web.name
}

resource "aws_instance" "web" {
  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = var.subnet_id
  user_data     = "#cloud-config\n${yamlencode(local.cloud_config)}"
}

resource "lastrites_guard" "web" {
  node = aws_instance.web.id
  vars = { run_list = join(",", var.run_list) }
}
