# A Hetzner Cloud server that is torn down before its volume is detached.
#
# NOT RUN ON A LIVE CLOUD. Its attribute names were checked against the provider's documentation.
#
#     lastrites runbook set web ../teardown.sh
#     (umask 077; lastrites cloud-init --runbook web >user-data)
#     terraform init && terraform apply
#     lastrites node wait "$(terraform output -raw node)"
#     terraform destroy

terraform {
  required_version = ">= 1.4"
  required_providers {
    hcloud = { source = "hetznercloud/hcloud" }
  }
}

# The credentials come from HCLOUD_TOKEN.
provider "hcloud" {}

resource "hcloud_server" "web" {
  name        = "web-1"
  image       = "debian-12"
  location    = "nbg1"
  server_type = "cx23"
  user_data   = sensitive(file("${path.module}/user-data"))

  lifecycle {
    # New user-data has a new token. That is no reason to replace a host that has joined.
    ignore_changes = [user_data]
  }
}

resource "hcloud_volume" "data" {
  name     = "web-data"
  location = "nbg1"
  size     = 10
}

resource "hcloud_volume_attachment" "data" {
  server_id = hcloud_server.web.id
  volume_id = hcloud_volume.data.id
}

resource "terraform_data" "teardown" {
  triggers_replace = hcloud_server.web.id
  # The volume stays attached until the teardown is over.
  depends_on = [hcloud_volume_attachment.data]

  provisioner "local-exec" {
    when    = destroy
    command = "lastrites teardown ${self.triggers_replace}"
  }
}

output "node" {
  value = hcloud_server.web.id
}
