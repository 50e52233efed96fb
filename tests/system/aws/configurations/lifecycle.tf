# Added to examples/aws: examples/volume as a module, and hosts with a count.

variable "availability_zone" {}

variable "workers" {
  default = 2
}

module "volume" {
  source            = "./volume"
  name              = "storage"
  ami               = var.ami
  subnet_id         = var.subnet_id
  availability_zone = var.availability_zone
}

resource "aws_instance" "worker" {
  count         = var.workers
  ami           = var.ami
  instance_type = "t3.micro"
  subnet_id     = var.subnet_id
  user_data     = lastrites_token.web.cloud_init
}

resource "lastrites_guard" "worker" {
  count = var.workers
  node  = aws_instance.worker[count.index].id
}

output "rule" {
  value = aws_vpc_security_group_egress_rule.controller.id
}

output "storage" {
  value = module.volume.instance
}

output "volume" {
  value = module.volume.volume
}

output "first_worker" {
  value = aws_instance.worker[0].id
}

output "last_worker" {
  value = aws_instance.worker[var.workers - 1].id
}
