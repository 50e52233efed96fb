# A DigitalOcean Droplet that is torn down before its volume is detached.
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
    digitalocean = { source = "digitalocean/digitalocean" }
  }
}

# The credentials come from DIGITALOCEAN_TOKEN.
provider "digitalocean" {}

resource "digitalocean_droplet" "web" {
  name      = "web-1"
  image     = "debian-12-x64"
  region    = "ams3"
  size      = "s-1vcpu-1gb"
  user_data = sensitive(file("${path.module}/user-data"))

  lifecycle {
    # New user-data has a new token. That is no reason to replace a host that has joined.
    ignore_changes = [user_data]
  }
}

resource "digitalocean_volume" "data" {
  name                    = "web-data"
  region                  = "ams3"
  size                    = 10
  initial_filesystem_type = "ext4"
}

resource "digitalocean_volume_attachment" "data" {
  droplet_id = digitalocean_droplet.web.id
  volume_id  = digitalocean_volume.data.id
}

resource "terraform_data" "teardown" {
  triggers_replace = digitalocean_droplet.web.id
  # The volume stays attached until the teardown is over.
  depends_on = [digitalocean_volume_attachment.data]

  provisioner "local-exec" {
    when    = destroy
    command = "lastrites teardown ${self.triggers_replace}"
  }
}

output "node" {
  value = digitalocean_droplet.web.id
}
