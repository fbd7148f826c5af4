package client

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// ClaimNext claims the story that has waited longest in a stage. If no story is free, the reply has no
// claim. A retry after a lost reply gets the same story. It does not change req.
func (c *Client) ClaimNext(ctx context.Context, req *pb.ClaimNextRequest) (*pb.ClaimNextResponse, error) {
	call := proto.CloneOf(req)
	if call.GetRequestId() == "" {
		call.RequestId = c.newRequestID()
	}
	resp := &pb.ClaimNextResponse{}
	return resp, c.invokeOnOneSled(ctx, pb.WorkService_ClaimNext_FullMethodName, call, resp)
}

// SendMail sends a message once, however often it has to retry. It does not change req.
func (c *Client) SendMail(ctx context.Context, req *pb.SendMailRequest) (*pb.SendMailResponse, error) {
	call := proto.CloneOf(req)
	if call.GetRequestId() == "" {
		call.RequestId = c.newRequestID()
	}
	resp := &pb.SendMailResponse{}
	return resp, c.invokeOnOneSled(ctx, pb.WorkService_SendMail_FullMethodName, call, resp)
}

// invokeOnOneSled retries a call that has a request id. Only the sled that the call may have reached
// is sure to know that id, so the call then waits for that sled and tries no other.
func (c *Client) invokeOnOneSled(ctx context.Context, method string, req, reply any) error {
	reached := ""
	return c.retry(ctx, func(t target) (again bool, err error) {
		if reached != "" && t.info.GetName() != reached {
			return true, status.Errorf(codes.Unavailable,
				"sled %q may have served the call, and does not answer", reached)
		}
		sent, err := t.invoke(ctx, method, req, reply)
		if sent && retryDelay(err) == 0 {
			reached = t.info.GetName()
		}
		return interrupted(err), err
	})
}
