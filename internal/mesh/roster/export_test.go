package roster

var SignAddress = signAddress
