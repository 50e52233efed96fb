# A DigitalOcean Droplet that is torn down before its volume is detached.
#
# NOT RUN ON A LIVE CLOUD. Its attribute names were checked against the provider's documentation.
#
#     lastrites terraform install
#     terraform init && terraform apply
#     lastrites rehearse "$(terraform output -raw node)"
#     terraform destroy

terraform {
  required_version = ">= 1.4"
  required_providers {
    digitalocean = { source = "digitalocean/digitalocean" }
    lastrites    = { source = "terraform.local/lastrites/lastrites" }
  }
}

# The credentials come from DIGITALOCEAN_TOKEN.
provider "digitalocean" {}

# The provider reads the controller URL and the API key from LASTRITES_CONFIG, like the CLI.
provider "lastrites" {}

variable "name" {
  description = "Names the runbook, the host and its volume. No other state in the namespace may have it: web-staging, say"
  type        = string
}

resource "lastrites_runbook" "web" {
  name   = var.name
  script = file("${path.module}/../teardown.sh")
}

resource "lastrites_token" "web" {
  runbook = lastrites_runbook.web.name
}

resource "digitalocean_droplet" "web" {
  name      = var.name
  image     = "debian-12-x64"
  region    = "ams3"
  size      = "s-1vcpu-1gb"
  user_data = lastrites_token.web.cloud_init
}

resource "digitalocean_volume" "data" {
  name                    = "${var.name}-data"
  region                  = "ams3"
  size                    = 10
  initial_filesystem_type = "ext4"
}

resource "digitalocean_volume_attachment" "data" {
  droplet_id = digitalocean_droplet.web.id
  volume_id  = digitalocean_volume.data.id
}

resource "lastrites_guard" "web" {
  node = digitalocean_droplet.web.id
  # The Droplet's id is a number, and a host on another cloud may have the same id.
  cloud = "digitalocean"
  # The volume stays attached until the teardown has ended.
  depends_on = [digitalocean_volume_attachment.data]
}

output "node" {
  value = lastrites_guard.web.node_id
}
