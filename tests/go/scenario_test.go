// Package scenarios drives a broker with the stock Go client. Each test is one scenario, and all
// run at once. tests/README.md describes the environment that they are given.
package scenarios

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"sort"
	"strings"
	"sync"
	"testing"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

// Longer than two of the client's 30 s periods, so that only a hang runs into it.
const patience = 90 * time.Second

const (
	brokerName = "broker-a"
	writeOnly  = 2
	readOnly   = 4
	readWrite  = readOnly | writeOnly
)

// False against the real RocketMQ. Each use marks a place where Gantry differs on purpose.
var isGantry = os.Getenv("BROKER") != "rocketmq"

var (
	ctx       = context.Background()
	fromFirst = consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset)
	fromLast  = consumer.WithConsumeFromWhere(consumer.ConsumeFromLastOffset)
)

func TestMain(m *testing.M) {
	if err := rlog.SetOutputPath(os.Getenv("HOME") + "/client.log"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// A scenario has a topic and a group named after it, and clients with connections of their own.
type scenario struct {
	*testing.T
	topic, group string
	nameServer   primitive.NsResolver
	broker       string
	admin        admin.Admin
	// sender sends to the queue that a message names.
	sender                      rocketmq.Producer
	queueCount, sent, instances int
}

func begin(t *testing.T) *scenario {
	return beginOn(t, "")
}

func beginOn(t *testing.T, variablePrefix string) *scenario {
	suite := "basics"
	if strings.HasPrefix(t.Name(), "TestDelivery") {
		suite = "delivery"
	}
	if os.Getenv("SUITE") != suite {
		t.SkipNow()
	}
	t.Parallel()
	s := &scenario{
		T:          t,
		topic:      t.Name(),
		group:      t.Name() + "-group",
		nameServer: primitive.NewPassthroughResolver([]string{os.Getenv(variablePrefix + "NAMESRV_ADDR")}),
		broker:     os.Getenv(variablePrefix + "BROKER_ADDR"),
	}
	var err error
	s.admin, err = admin.NewAdmin(admin.WithResolver(s.nameServer))
	s.ok(err)
	s.sender = s.producer(producer.WithQueueSelector(producer.NewManualQueueSelector()))
	return s
}

func (s *scenario) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scenario) equal(what string, expected, actual any) {
	s.Helper()
	if !reflect.DeepEqual(expected, actual) {
		s.Fatalf("%s: expected %.500v, got %.500v", what, fmt.Sprint(expected), fmt.Sprint(actual))
	}
}

// eventually waits until actual gives the expected value.
func (s *scenario) eventually(what string, expected any, actual func() any) {
	s.Helper()
	deadline := time.Now().Add(patience)
	latest := actual()
	for !reflect.DeepEqual(expected, latest) && time.Now().Before(deadline) {
		time.Sleep(100 * time.Millisecond)
		latest = actual()
	}
	s.equal(what, expected, latest)
}

// note reports a measurement, which nothing is asserted of.
func (s *scenario) note(format string, values ...any) {
	fmt.Printf("note %s: %s\n", s.Name(), fmt.Sprintf(format, values...))
}

// setTopic creates or updates the topic, and waits until its route says so.
func (s *scenario) setTopic(queues, permissions int) {
	s.Helper()
	s.ok(s.admin.CreateTopic(ctx, admin.WithTopicCreate(s.topic), admin.WithBrokerAddrCreate(s.broker),
		admin.WithReadQueueNums(queues), admin.WithWriteQueueNums(queues), admin.WithPerm(permissions)))
	s.queueCount = queues
	if permissions&writeOnly == 0 {
		queues = 0
	}
	s.awaitRoute(s.topic, queues)
}

// awaitRoute is for RocketMQ, whose name server hears of a topic only some time after its broker.
func (s *scenario) awaitRoute(topic string, writableQueues int) {
	s.Helper()
	s.eventually("writable queues", writableQueues, func() any {
		// An admin client keeps the first route that it got.
		fresh, err := admin.NewAdmin(admin.WithResolver(s.nameServer))
		s.ok(err)
		defer fresh.Close()
		queues, _ := fresh.FetchPublishMessageQueues(ctx, topic)
		// A cluster has some topics under each of its names, and others under any one.
		count := 0
		for _, queue := range queues {
			if queue.BrokerName == queues[0].BrokerName {
				count++
			}
		}
		return count
	})
}

func (s *scenario) queue(id int) *primitive.MessageQueue {
	return &primitive.MessageQueue{Topic: s.topic, BrokerName: brokerName, QueueId: id}
}

// nextMessage has a body that no other in this scenario has, and that sorts after theirs.
func (s *scenario) nextMessage(queueID int) *primitive.Message {
	message := primitive.NewMessage(s.topic, []byte(fmt.Sprintf("message %05d", s.sent)))
	message.Queue = s.queue(queueID)
	s.sent++
	return message
}

func (s *scenario) sendOne(message *primitive.Message) *primitive.SendResult {
	s.Helper()
	result, err := s.sender.SendSync(ctx, message)
	s.ok(err)
	s.equal("status", primitive.SendOK, result.Status)
	return result
}

// send sends messages to the topic's queues in turn, and returns their bodies.
func (s *scenario) send(count int) (bodies []string) {
	s.Helper()
	for i := range count {
		message := s.nextMessage(i % s.queueCount)
		s.sendOne(message)
		bodies = append(bodies, string(message.Body))
	}
	return bodies
}

func (s *scenario) nextInstance() string {
	s.instances++
	return fmt.Sprintf("%s-%03d", s.Name(), s.instances)
}

type client interface {
	Start() error
	Shutdown() error
}

func (s *scenario) start(c client) {
	s.Helper()
	s.ok(c.Start())
	s.Cleanup(func() { s.ok(c.Shutdown()) })
}

func (s *scenario) producer(options ...producer.Option) rocketmq.Producer {
	s.Helper()
	p, err := rocketmq.NewProducer(append([]producer.Option{producer.WithNsResolver(s.nameServer),
		producer.WithGroupName(s.group), producer.WithInstanceName(s.nextInstance())}, options...)...)
	s.ok(err)
	s.start(p)
	return p
}

func (s *scenario) consumerOptions(options ...consumer.Option) []consumer.Option {
	// Gantry gives a new from-last group all that is sent once it has subscribed. RocketMQ can skip
	// what comes while the group takes its queues.
	start := fromLast
	if !isGantry {
		start = fromFirst
	}
	return append([]consumer.Option{start, consumer.WithNsResolver(s.nameServer),
		consumer.WithGroupName(s.group), consumer.WithInstance(s.nextInstance())}, options...)
}

// push starts a push consumer that delivers to the inbox. An empty tag expression matches all.
func (s *scenario) push(to *inbox, tags string, options ...consumer.Option) rocketmq.PushConsumer {
	s.Helper()
	c, err := rocketmq.NewPushConsumer(s.consumerOptions(options...)...)
	s.ok(err)
	s.ok(c.Subscribe(s.topic, consumer.MessageSelector{Type: consumer.TAG, Expression: tags}, to.receive))
	s.start(c)
	return c
}

// consume starts a push consumer of the whole topic, and returns its inbox.
func (s *scenario) consume(options ...consumer.Option) *inbox {
	s.Helper()
	to := new(inbox)
	s.push(to, "", options...)
	return to
}

func (s *scenario) puller(group, topic string) rocketmq.PullConsumer {
	s.Helper()
	c, err := rocketmq.NewPullConsumer(s.consumerOptions(consumer.WithGroupName(group))...)
	s.ok(err)
	s.ok(c.Subscribe(topic, consumer.MessageSelector{Type: consumer.TAG, Expression: "*"}))
	s.start(c)
	return c
}

// stored waits for the first messages of a queue, and checks that it has no more.
func (s *scenario) stored(queueID, count int) (messages []*primitive.MessageExt) {
	s.Helper()
	reader := s.puller(s.group+"-reader", s.topic)
	for len(messages) < count {
		page, err := reader.PullFrom(ctx, s.queue(queueID), int64(len(messages)), 32)
		s.ok(err)
		s.equal("status", primitive.PullFound, page.Status)
		messages = append(messages, page.GetMessageExts()...)
	}
	s.equal("messages", count, len(messages))
	return messages
}

// committed asks the broker for the group's offsets. Only a member can, and it remembers the answer.
// So each time a new one joins, and subscribes to nothing but the retry topic.
func (s *scenario) committed() (offsets []int64) {
	s.Helper()
	s.awaitRoute("%RETRY%"+s.group, 1)
	member := s.puller(s.group, "%RETRY%"+s.group)
	for id := 0; id < s.queueCount; id++ {
		offset, err := member.CurrentOffset(s.queue(id))
		s.ok(err)
		offsets = append(offsets, offset)
	}
	s.ok(member.Shutdown())
	return offsets
}

// An inbox holds the messages that consumers were handed, in that order.
type inbox struct {
	lock     sync.Mutex
	received []*primitive.MessageExt
}

func (i *inbox) receive(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	i.lock.Lock()
	defer i.lock.Unlock()
	i.received = append(i.received, messages...)
	return consumer.ConsumeSuccess, nil
}

func (i *inbox) messages() []*primitive.MessageExt {
	i.lock.Lock()
	defer i.lock.Unlock()
	return append([]*primitive.MessageExt(nil), i.received...)
}

func (i *inbox) missing(expected []string) (missing []string) {
	received := map[string]bool{}
	for _, body := range bodiesOf(i.messages()) {
		received[body] = true
	}
	for _, body := range expected {
		if !received[body] {
			missing = append(missing, body)
		}
	}
	return missing
}

// expectAtLeast waits for these bodies. Others and repeats, as a rebalance causes, are allowed.
func (s *scenario) expectAtLeast(i *inbox, expected []string) {
	s.Helper()
	s.eventually("bodies that never came", []string(nil), func() any { return i.missing(expected) })
}

// expectExactly waits for these bodies, and checks that each came once and that no other came.
func (s *scenario) expectExactly(i *inbox, expected []string) {
	s.Helper()
	s.expectAtLeast(i, expected)
	s.equal("bodies", sorted(expected), sorted(bodiesOf(i.messages())))
}

func bodiesOf(messages []*primitive.MessageExt) (bodies []string) {
	for _, message := range messages {
		bodies = append(bodies, string(message.Body))
	}
	return bodies
}

func sorted(texts []string) []string {
	texts = append([]string(nil), texts...)
	sort.Strings(texts)
	return texts
}
