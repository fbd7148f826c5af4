package api

import (
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// handler answers one RPC, whether the call comes from the network or from an HTTP route.
type handler struct {
	// serve reads the requests from a stream and sends the replies, inside the guard.
	serve func(grpc.ServerStream) error
	// stream is false for a unary call. manyRequests is true for a stream of frames.
	stream, manyRequests bool
	request              shape
}

// registrar is a gRPC server that puts the guard and the memory budget around each RPC. gRPC's
// interceptors cannot do that, because a unary one runs only after the request has been decoded.
type registrar struct {
	*grpc.Server
	api *Server
}

func (r registrar) RegisterService(service *grpc.ServiceDesc, impl any) {
	guarded := *service
	guarded.Methods = nil
	guarded.Streams = nil
	add := func(desc grpc.StreamDesc, serve func(*method, grpc.ServerStream) error) {
		name := "/" + service.ServiceName + "/" + desc.StreamName
		r.api.handlers[name] = handler{
			serve:        func(stream grpc.ServerStream) error { return serve(r.api.methods[name], stream) },
			stream:       desc.ClientStreams || desc.ServerStreams,
			manyRequests: desc.ClientStreams,
			request:      shapeOf(requestType(name)),
		}
		desc.Handler = func(_ any, stream grpc.ServerStream) error {
			return r.api.serveNetwork(r.api.methods[name], stream)
		}
		guarded.Streams = append(guarded.Streams, desc)
	}
	for _, desc := range service.Methods {
		add(grpc.StreamDesc{StreamName: desc.MethodName}, func(m *method, stream grpc.ServerStream) error {
			return r.api.guardUnary(m, stream, impl, desc.Handler)
		})
	}
	for _, desc := range service.Streams {
		add(desc, func(m *method, stream grpc.ServerStream) error {
			return r.api.guardStream(m, stream, impl, desc.Handler)
		})
	}
	r.Server.RegisterService(&guarded, impl)
}

// requestType returns the type of an RPC's request. Generated code has registered every RPC.
func requestType(fullMethod string) protoreflect.MessageDescriptor {
	name := protoreflect.FullName(strings.ReplaceAll(fullMethod[1:], "/", "."))
	rpc, _ := protoregistry.GlobalFiles.FindDescriptorByName(name)
	return rpc.(protoreflect.MethodDescriptor).Input()
}
