// Carries out the commands that tests/README.md describes, with the official gRPC client for Go.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	rmq "github.com/apache/rocketmq-clients/golang/v5"
	"github.com/apache/rocketmq-clients/golang/v5/credentials"
	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
)

type command struct {
	ID, Client, Delivery, Seconds                     int64
	Op, Endpoints, User, Secret, Topic, Group, Filter string
	Body, Transaction, Handle                         string
	Tag                                               *string
	Keys                                              []string
	Properties                                        map[string]string
	Priority                                          *int32
	LiteTopics                                        []string `json:"lite_topics"`
	LiteTopic                                         *string  `json:"lite_topic"`
	MessageGroup                                      *string  `json:"message_group"`
	DeliverAt                                         int64    `json:"deliver_at"`
}

type object = map[string]any

var (
	// Producers, simple consumers and listeners' channels, by the command that made them.
	clients sync.Map
	// Messages, or the channels on which listeners await their verdicts.
	deliveries    sync.Map
	deliveryCount atomic.Int64
)

func main() {
	for input := json.NewDecoder(os.Stdin); ; {
		var it command
		if input.Decode(&it) != nil {
			return
		}
		go func() {
			result, err := run(context.Background(), it)
			reply := object{"id": it.ID, "result": result}
			if err != nil {
				reply = object{"id": it.ID, "error": err.Error()}
			}
			line, _ := json.Marshal(reply)
			fmt.Println(string(line))
		}()
	}
}

func run(ctx context.Context, it command) (any, error) {
	client, _ := clients.Load(it.Client)
	delivery, _ := deliveries.Load(it.Delivery)
	switch it.Op {
	case "producer", "simple", "push", "lite":
		return it.ID, start(it)
	case "send":
		return send(ctx, client.(rmq.Producer), it)
	case "recall":
		return client.(rmq.Producer).Recall(ctx, it.Topic, it.Handle)
	case "receive":
		return receive(ctx, client)
	case "ack":
		return 0, client.(rmq.SimpleConsumer).Ack(ctx, delivery.(*rmq.MessageView))
	case "change":
		invisible := time.Duration(it.Seconds) * time.Second
		return 0, client.(rmq.SimpleConsumer).ChangeInvisibleDuration(delivery.(*rmq.MessageView), invisible)
	case "succeed":
		delivery.(chan rmq.ConsumerResult) <- rmq.SUCCESS
	case "fail":
		delivery.(chan rmq.ConsumerResult) <- rmq.FAILURE
	default:
		return nil, fmt.Errorf("no command %q", it.Op)
	}
	return 0, nil
}

func start(it command) error {
	config := &rmq.Config{
		Endpoint:      it.Endpoints,
		ConsumerGroup: it.Group,
		Credentials:   &credentials.SessionCredentials{AccessKey: it.User, AccessSecret: it.Secret},
	}
	filters := map[string]*rmq.FilterExpression{it.Topic: rmq.NewFilterExpression(it.Filter)}
	var client interface{ Start() error }
	var err error
	switch it.Op {
	case "producer":
		checker := rmq.WithTransactionChecker(&rmq.TransactionChecker{Check: check})
		client, err = rmq.NewProducer(config, rmq.WithTopics(it.Topic), checker)
		clients.Store(it.ID, client)
	case "simple":
		await := rmq.WithSimpleAwaitDuration(time.Second)
		client, err = rmq.NewSimpleConsumer(config, await, rmq.WithSimpleSubscriptionExpressions(filters))
		clients.Store(it.ID, client)
	case "push":
		client, err = rmq.NewPushConsumer(config, listener(it.ID), rmq.WithPushSubscriptionExpressions(filters))
	case "lite":
		client, err = rmq.NewLitePushConsumer(config, rmq.NewLitePushConsumerConfig(it.Topic, time.Minute), listener(it.ID))
	}
	if err == nil {
		err = client.Start()
	}
	for _, name := range it.LiteTopics {
		if err == nil {
			err = client.(rmq.LitePushConsumer).SubscribeLite(name)
		}
	}
	return err
}

func check(view *rmq.MessageView) rmq.TransactionResolution {
	if strings.HasPrefix(string(view.GetBody()), "commit") {
		return rmq.COMMIT
	}
	return rmq.ROLLBACK
}

func send(ctx context.Context, producer rmq.Producer, it command) (any, error) {
	message := &rmq.Message{Topic: it.Topic, Body: []byte(it.Body), Tag: it.Tag}
	message.SetKeys(it.Keys...)
	for key, value := range it.Properties {
		message.AddProperty(key, value)
	}
	if it.MessageGroup != nil {
		message.SetMessageGroup(*it.MessageGroup)
	}
	if it.DeliverAt != 0 {
		message.SetDelayTimestamp(time.Unix(it.DeliverAt, 0))
	}
	if it.LiteTopic != nil {
		message.SetLiteTopic(*it.LiteTopic)
	}
	if it.Priority != nil {
		if err := message.SetPriority(*it.Priority); err != nil {
			return nil, err
		}
	}
	var receipts []*rmq.SendReceipt
	var err error
	transaction := producer.BeginTransaction()
	if it.Transaction == "" {
		receipts, err = producer.Send(ctx, message)
	} else {
		receipts, err = producer.SendWithTransaction(ctx, message, transaction)
	}
	switch {
	case err != nil:
		return nil, err
	case it.Transaction == "commit":
		err = transaction.Commit()
	case it.Transaction == "rollback":
		err = transaction.RollBack()
	}
	return object{"message_id": receipts[0].MessageID, "handle": receipts[0].RecallHandle}, err
}

func receive(ctx context.Context, client any) (any, error) {
	batch := []object{}
	if heard, isPush := client.(chan object); isPush {
		select {
		case message := <-heard:
			return append(batch, message), nil
		case <-time.After(time.Second):
			return batch, nil
		}
	}
	views, err := client.(rmq.SimpleConsumer).Receive(ctx, 16, 30*time.Second)
	if status, ok := rmq.AsErrRpcStatus(err); ok && status.Code == int32(v2.Code_MESSAGE_NOT_FOUND) {
		return batch, nil
	}
	for _, view := range views {
		batch = append(batch, seen(view, view))
	}
	return batch, err
}

func listener(client int64) rmq.PushConsumerOption {
	heard := make(chan object)
	clients.Store(client, heard)
	return rmq.WithPushMessageListener(&rmq.FuncMessageListener{
		Consume: func(view *rmq.MessageView) rmq.ConsumerResult {
			verdict := make(chan rmq.ConsumerResult)
			heard <- seen(view, verdict)
			return <-verdict
		},
	})
}

func seen(view *rmq.MessageView, delivery any) object {
	number := deliveryCount.Add(1)
	deliveries.Store(number, delivery)
	return object{
		"delivery":      number,
		"message_id":    view.GetMessageId(),
		"body":          string(view.GetBody()),
		"tag":           view.GetTag(),
		"keys":          view.GetKeys(),
		"properties":    view.GetProperties(),
		"message_group": view.GetMessageGroup(),
		"attempt":       view.GetDeliveryAttempt(),
	}
}
