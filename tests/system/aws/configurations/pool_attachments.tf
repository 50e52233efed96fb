# Gives each instance of pool.tf a volume and an address.

resource "aws_ebs_volume" "data" {
  count             = var.size
  availability_zone = "us-east-1a"
  size              = 1
}

resource "aws_volume_attachment" "data" {
  count       = var.size
  device_name = "/dev/sdf"
  volume_id   = aws_ebs_volume.data[count.index].id
  instance_id = aws_instance.web[count.index].id
}

resource "aws_eip" "web" {
  count    = var.size
  instance = aws_instance.web[count.index].id
}
