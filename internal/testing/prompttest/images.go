package prompttest

import (
	"bytes"
	"encoding/base64"
	"image"
	"image/color"
	"image/gif"
	"image/jpeg"
	"image/png"
)

// Image returns a black image in base64. kind is "png", "jpeg" or "gif". Zeros after its end
// bring the base64 to at least the given length.
func Image(kind string, width, height, length int) string {
	black := image.NewPaletted(image.Rect(0, 0, width, height), color.Palette{color.Black})
	var file bytes.Buffer
	var err error
	switch kind {
	case "jpeg":
		err = jpeg.Encode(&file, black, nil)
	case "gif":
		err = gif.Encode(&file, black, nil)
	default:
		err = png.Encode(&file, black)
	}
	if err != nil {
		panic(err)
	}
	file.Write(make([]byte, max(0, (length+3)/4*3-file.Len())))
	return base64.StdEncoding.EncodeToString(file.Bytes())
}
