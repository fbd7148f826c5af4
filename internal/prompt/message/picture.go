package message

import (
	"bufio"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"image"
	_ "image/gif" // for image.DecodeConfig
	"image/jpeg"
	_ "image/png" // for image.DecodeConfig
	"io"
	"strings"
	"sync"

	_ "golang.org/x/image/webp" // for image.DecodeConfig
)

// Picture is what an image's data says of itself. Its pixels are never decoded.
type Picture struct {
	// Type is its media type. It is empty if the data is not a JPEG, PNG, GIF or WebP image.
	Type string
	// Width and Height are 0 if they are not known.
	Width, Height int
	// Damaged says that the data is not base64, or that it is cut short.
	Damaged bool
	// Untidy says that the base64 has line breaks, or starts like a data URL. Base64 removes them.
	Untidy bool
}

// lazyPicture lets the readers of a window share the work of reading an image.
type lazyPicture struct {
	once sync.Once
	Picture
}

// Picture reads the Data of an Image.
func (p *Part) Picture() Picture {
	p.picture.once.Do(func() {
		data := withoutDataURL(p.Data)
		p.picture.Picture = readPicture(data)
		p.picture.Untidy = len(data) < len(p.Data) || strings.Contains(data, "\n") || strings.Contains(data, "\r")
	})
	return p.picture.Picture
}

// Base64 returns the Data of an Untidy image as plain base64.
func (p *Part) Base64() string { return lineBreaks.Replace(withoutDataURL(p.Data)) }

var lineBreaks = strings.NewReplacer("\n", "", "\r", "")

func withoutDataURL(data string) string {
	if strings.HasPrefix(data, "data:") {
		_, data, _ = strings.Cut(data, ";base64,")
	}
	return data
}

func readPicture(data string) Picture {
	decode := func() *bufio.Reader {
		return bufio.NewReaderSize(base64.NewDecoder(base64.StdEncoding, strings.NewReader(data)), 1024)
	}
	config, kind, err := image.DecodeConfig(decode())
	// Providers read some kinds of JPEG that Go does not.
	if _, rare := errors.AsType[jpeg.UnsupportedError](err); err != nil && !rare {
		return Picture{Damaged: !errors.Is(err, image.ErrFormat)}
	}
	whole := decode()
	cut := kind == "png" && pixelsCutShort(whole)
	_, err = io.Copy(io.Discard, whole)
	return Picture{Type: "image/" + kind, Width: config.Width, Height: config.Height, Damaged: cut || err != nil}
}

// pixelsCutShort reports whether a PNG ends within a chunk of its pixels.
func pixelsCutShort(png *bufio.Reader) bool {
	const signature, checksum = 8, 4
	var header [8]byte
	_, err := png.Discard(signature)
	for err == nil && string(header[4:]) != "IEND" {
		if _, err := io.ReadFull(png, header[:]); err != nil {
			return false
		}
		_, err = png.Discard(int(binary.BigEndian.Uint32(header[:])) + checksum)
	}
	return err != nil && string(header[4:]) == "IDAT"
}
